# shellcheck shell=bash
# Hosts on a bridge: network namespaces inside one user namespace, so that no privilege is needed.
# Host N has an eth0 with 10.0.0.N and fd00::N. They end with the test's PID namespace.

holders=()

holds_namespaces() { [[ $(<"/proc/$1/comm") == sleep ]]; }

# administer N COMMAND...: as root of host N. Host 0 is the bridge.
administer() {
	nsenter --target "${holders[$1]}" --user --net --uts --preserve-credentials "${@:2}"
}

# Sets the array hostN to words that run a command there, with no capability.
name_host() {
	local -n words=host$1
	# shellcheck disable=SC2034 # a reference
	words=(nsenter --target "${holders[$1]}" --user --net --uts --preserve-credentials
		setpriv --bounding-set -all --inh-caps -all)
}

# make_hosts COUNT [MTU]
make_hosts() {
	local n mtu=${2:-1500}
	unshare --user --map-root-user true || skip "this machine does not let a user make namespaces"
	unshare --user --map-root-user --net --uts sleep infinity &
	holders[0]=$!
	eventually holds_namespaces $!
	administer 0 ip link add bridge up mtu "$mtu" type bridge
	for ((n = 1; n <= $1; n++)); do
		nsenter --target "${holders[0]}" --user --preserve-credentials \
			unshare --net --uts sleep infinity &
		holders[n]=$!
		eventually holds_namespaces $!
		administer 0 ip link add "port$n" up mtu "$mtu" master bridge type veth \
			peer eth0 mtu "$mtu" netns $!
		administer $n hostname "host$n"
		administer $n ip -batch - <<-END
			link set lo up
			link set eth0 up
			address add 10.0.0.$n/24 dev eth0
			address add fd00::$n/64 dev eth0 nodad
		END
		name_host $n
	done
}

# A veth passes a batch of packets whole. After this, host N sends them one by one, as on a cable.
unbatch() { administer "$1" ip link set eth0 gso_max_segs 1; }

# lose N PERCENT: of the RoCE packets that reach host N.
lose() {
	administer "$1" nft "add table inet loss; add chain inet loss in {
		type filter hook input priority 0; udp dport 4791 numgen random mod 100 < $2 counter drop; }"
}

has_lost_packets() { [[ $(administer "$1" nft list ruleset) =~ counter\ packets\ [1-9] ]]; }
