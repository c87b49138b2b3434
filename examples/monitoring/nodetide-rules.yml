groups:
  - name: nodetide
    rules:
      - alert: NodetideDown
        expr: up{job="nodetide"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: nodetide's metrics cannot be scraped
          description: The function app or its tables are away, or the token was rotated. Open /api/v1/health.

      - alert: NodetideClusterUnreadable
        expr: nodetide_cluster_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The records of {{ $labels.cluster }} cannot be read
          description: Run `nodetide status {{ $labels.cluster }}`, which names the row.

      - alert: NodetideProblem
        expr: nodetide_problems{topic=~"stalled|head-silent|breaker|outbreak|capacity|quota|cost-limit|orphans|overdue|dead-letters"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has a problem: {{ $labels.topic }}"
          description: Run `nodetide status {{ $labels.cluster }}`, which gives the cause and the next step.

      - alert: NodetideBudgetNearlyExhausted
        expr: nodetide_budget_spent >= 0.8 * nodetide_budget_amount
        labels: {severity: warning}
        annotations:
          summary: The budget of {{ or $labels.account $labels.user $labels.cluster }} for the {{ $labels.per }} is 80% used
          description: Run `nodetide budgets {{ $labels.cluster }}`.

      - alert: NodetideBudgetExhausted
        expr: nodetide_budget_spent >= nodetide_budget_amount
        labels: {severity: critical}
        annotations:
          summary: The budget of {{ or $labels.account $labels.user $labels.cluster }} for the {{ $labels.per }} is used up
          description: Its waiting jobs stay waiting until the period turns, or until you raise the amount.
