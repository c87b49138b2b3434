#!/bin/sh
# private_cell.sh PACKAGES: sets a cell up in SGE_ROOT, and stays for as long as its master does.
set -eu
if [ "$(readlink /proc/self/ns/mnt)" = "$(readlink "/proc/$PPID/ns/mnt")" ]; then
    echo "This changes mounts, the network and the host name, so it needs namespaces of its own." >&2
    exit 2
fi
cd "$SGE_ROOT"
mkdir -p default/common database qmaster/job_scripts execd etc
printf '127.0.0.1 localhost\n10.77.0.1 head\n' >hosts
printf 'passwd: files\ngroup: files\nhosts: files\n' >etc/nsswitch.conf
# A link, since the service replaces the file that it leads to.
ln -s "$PWD/hosts" etc/hosts
ln -s "$1/usr" packages
# Debian's wrapper of every command runs this script, which starts a C preprocessor to find the same answer each time.
arch=share/gridengine/util/arch
mkdir -p "usr/${arch%/*}"
printf '#!/bin/sh\necho %s\n' "$(packages/$arch)" >usr/$arch
chmod +x usr/$arch
mount -t overlay -o lowerdir=etc:/etc overlay /etc
mount -t overlay -o lowerdir=usr:packages:/usr overlay /usr
PATH=/usr/lib/gridengine:$PATH:/usr/sbin:/sbin
defaults=/usr/share/gridengine
ln -s $defaults/util util

hostname head
ip link set lo up
ip link add "$GUEST_BRIDGE" address 02:00:00:00:00:01 type bridge
ip address add 10.77.0.1/16 dev "$GUEST_BRIDGE"
ip link set "$GUEST_BRIDGE" up
# The VMs reach the local stack at 127.0.0.1, across the bridge.
echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet

with() {
    awk -v changes="$*" 'BEGIN { n = split(changes, words, " "); for (i = 1; i < n; i += 2) new[words[i]] = words[i + 1] }
        $1 in new { print $1, new[$1]; next } 1'
}
echo head >default/common/act_qmaster
with admin_user none spooling_params "$PWD/database" qmaster_spool_dir "$PWD/qmaster" ignore_fqdn true \
    <$defaults/default-bootstrap >default/common/bootstrap
with execd_spool_dir "$PWD/execd" mailer /bin/true min_uid 0 min_gid 0 load_report_time 00:00:02 \
    <$defaults/default-configuration >object
spoolinit berkeleydb libspoolb "$PWD/database" init
spooldefaults configuration object
spooldefaults complexes $defaults/util/resources/centry
spooldefaults usersets $defaults/util/resources/usersets
spooldefaults managers root

SGE_ND=1 sge_qmaster >master.log 2>&1 &
master=$!
until qconf -as head; do kill -0 $master && sleep 0.2 || exit 1; done
qconf -ssconf | with schedule_interval 0:0:1 job_load_adjustments NONE >object
qconf -Msconf object
for rule in 'mpi $fill_up' 'smp $pe_slots'; do
    printf '%s\n' "pe_name ${rule% *}" "allocation_rule ${rule#* }" "slots 9999" "user_lists NONE" "xuser_lists NONE" \
        "start_proc_args NONE" "stop_proc_args NONE" "control_slaves FALSE" "job_is_first_task TRUE" \
        "urgency_slots min" "accounting_summary FALSE" "qsort_args NONE" >object
    qconf -Ap object
done
# Until the service has added its own, qsub would exit 1 for want of any host.
qconf -sq | with qname all.q hostlist head slots 0 pe_list mpi,smp shell /bin/sh load_thresholds NONE >object
qconf -Aq object
touch up
wait $master
