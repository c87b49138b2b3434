# Give `targets` the host of your deployment's api_url, and put the output of `nodetide metrics-token` into the file.
rule_files:
  - nodetide-rules.yml

scrape_configs:
  - job_name: nodetide
    # Each scrape is a call of the function app, and is billed.
    scrape_interval: 1m
    scrape_timeout: 30s
    scheme: https
    metrics_path: /api/v1/metrics
    authorization:
      credentials_file: nodetide-token
    static_configs:
      - targets: [nodetide.example.org]
