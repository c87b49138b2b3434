# Slurm's PrologSlurmctld. Slurm starts a job the moment this ends, if its nodes are up, and otherwise only at its next
# check, every 30 s. So this waits for the head service's word. It starts no other program to do so, and asks Slurm nothing.
# Any exit code but 0 would requeue or end the job.

# Before Slurm 24.05 there can be only one prolog, so this one runs the site's.
if [[ -e $site_prolog && -z $NODETIDE_IN_PROLOG ]] && IFS= read -r program <"$site_prolog"; then
    NODETIDE_IN_PROLOG=1 "$program" || exit
fi
exec 2>/dev/null

# The service keeps a file for each pool, with a character for each node: 1 while it is not up.
has_cold_node() {
    local rest=$SLURM_JOB_NODELIST, stem ranges range first cold
    while [[ $rest =~ ^([^,[]*[^0-9,[])\[?([0-9,-]*[0-9]\]|[0-9]*)[^,]*,(.*) ]]; do
        stem=${BASH_REMATCH[1]} ranges=${BASH_REMATCH[2]%]} rest=${BASH_REMATCH[3]}
        [[ -e $1/cold/$stem ]] && read -r cold <"$1/cold/$stem" || continue
        for range in ${ranges//,/ }; do
            first=$((10#${range%-*}))
            [[ ${cold:first:10#${range#*-} - first + 1} == *1* ]] && return 0
        done
    done
    return 1
}

# The service lists the owners whose budget is used up, and takes such a job back while it waits here.
is_over_budget() {
    local owner account=${SLURM_JOB_ACCOUNT,,}
    while IFS= read -r owner; do
        case $owner in all | "user $SLURM_JOB_USER" | "account ${account:-(none)}") return 0 ;; esac
    done <"$1/over-budget"
    return 1
}

# Each waiting job has one of the service's pipes. With none free, the job is left to Slurm's check.
wait_for_nodes() {
    local pipe longest silence
    set -o noclobber
    for pipe in "$1"/pipes/*; do
        [[ -e $1/jobs/${pipe##*/} || ! -p $pipe ]] && continue
        # Opened for writing too at first, so that this does not block. Once the service is gone, it reads as ended.
        exec 3<>"$pipe" 4<"$pipe" 3>&- || continue
        echo "$SLURM_JOB_ID" >"$1/jobs/${pipe##*/}" || continue
        # The service writes a line at each look. `longest` is inside PrologEpilogTimeout, which an admin may lower.
        while read -r longest <"$1/longest" && ((silence = longest - SECONDS, silence > 0)); do
            read -r -t $((silence < 20 ? silence : 20)) <&4 || break
        done
        break
    done
    exec 4<&-
}

for folder in "$heads"/*/prolog; do
    if has_cold_node "$folder" || is_over_budget "$folder"; then
        wait_for_nodes "$folder"
    fi
    # The service let Slurm requeue this --no-requeue job while its nodes booted, and was not there to end that.
    if [[ -e $folder/no-requeue/$SLURM_JOB_ID ]] && read -r job <"$folder/no-requeue/$SLURM_JOB_ID"; then
        export "${for_scontrol[@]}"
        timeout 4 scontrol update "JobId=$job" Requeue=0
    fi
done
exit 0
