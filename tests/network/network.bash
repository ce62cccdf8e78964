# RoCEv2 between hosts. Servers are on host 1, and clients on host 2.
# shellcheck disable=SC2154 # tests/shell-test sets $run and $tests, and make_hosts each $hostN

# shellcheck source=tests/network/hosts.sh
source "$tests/network/hosts.sh"
# shellcheck source=tests/stock/mpi.sh
source "$tests/stock/mpi.sh"
# shellcheck source=tests/stock/perftest.sh
source "$tests/stock/perftest.sh"

prefix=10.0.0.
here=()

# Sets `here` to the words that run a command on the device of host N. Options may follow.
at() {
	local -n host=host$1
	here=("${host[@]}" "${run[@]}" --listen "$prefix$1")
}

is_listening() {
	if [[ $1 == rdma:* ]]; then
		[[ $("${host1[@]}" shadownic status) =~ listens:\ +[^\ ]*:${1#rdma:}, ]]
	else
		[[ -n $("${host1[@]}" ss --no-header --listening --tcp --numeric "sport = :$1") ]]
	fi
}

# serve PORT [OPTION]... -- COMMAND...
serve() {
	at 1
	server_start "$1" "${here[@]}" "${@:2}" >server 2>&1 || fail "$(<server)"
}

# connect [OPTION]... -- COMMAND...: both ends must succeed.
connect() {
	at 2
	expect_status 0 timeout "${timeout_s:-60}" "${here[@]}" "$@"
	cat out err >client
	server_wait || fail "the server ended with status $?:"$'\n'"$(<server)"
	! grep ^shadownic: client server || fail "a healthy run should be silent"
}

# The pingpongs and perftest meet by TCP, over IPv4 whatever their GIDs are.
pair() {
	serve 18515 -- "$@"
	connect -- "$@" 10.0.0.1
}

check_pingpongs() {
	local program
	for program in ibv_{rc,uc,ud,srq}_pingpong; do
		pair "$program" -g 0 -n 200 -s 1000
		expect_match client '^200 iters in'
		expect_match client "remote address: .* GID (::ffff:)?${prefix}1$"
	done
	pair ibv_rc_pingpong -g 0 -n 200 -e
	pair ibv_xsrq_pingpong -g 0 -n 200 -s 5000
	expect_match client '^success'
}

check_perftest() {
	local program
	for program in ib_{write,read,send,atomic}_bw ib_{write,read,send}_lat; do
		choose_perftest_options "$program"
		serve 18515 -- "$program" "${perftest_options[@]}" "$@"
		connect --report client.json -- "$program" "${perftest_options[@]}" "$@" 10.0.0.1
		expect_perftest_result "$program"
	done
}

check_rping() {
	serve rdma:7174 -- rping -s -a "${prefix}1" -p 7174 -C 10 -V
	connect "$@" -- rping -c -a "${prefix}1" -p 7174 -C 10 -V -v
	expect_match client '^ping data: rdma-ping-9:'
}

errand() {
	serve rdma:7471 -- transfer "${prefix}1"
	connect -- transfer "${prefix}1" "$@"
}

test_pingpongs() {
	make_hosts 2
	check_pingpongs
}
test_pingpongs_over_ipv6() {
	make_hosts 2
	prefix=fd00:: check_pingpongs
}
test_perftest() {
	make_hosts 2
	check_perftest
}
test_perftest_over_ipv6() {
	is_slow
	make_hosts 2
	prefix=fd00:: check_perftest --ipv6
}
test_rping() {
	make_hosts 2
	check_rping
}
test_rping_over_ipv6() {
	make_hosts 2
	prefix=fd00:: check_rping
}

# perftest asks for a hop limit of 255. A class of 104 is DSCP 26.
test_traffic_class_reaches_the_ipv6_header() {
	make_hosts 2
	administer 1 nft 'add table inet only; add chain inet only in { type filter hook input priority 0;
		udp dport 4791 ip6 dscp 26 ip6 hoplimit 255 accept; udp dport 4791 drop; }'
	prefix=fd00:: pair ib_write_bw -F -n 50 --ipv6 --tclass 104
}

test_errors_cross_the_wire() {
	make_hosts 2
	errand refused
	errand late-receive
	errand bad-key
}

test_the_mtu_comes_from_the_interface() {
	make_hosts 1 4200
	at 1
	expect_status 0 "${here[@]}" -- ibv_devinfo
	expect_match out 'active_mtu:\s+4096'
	administer 1 ip link set eth0 mtu 1500
	expect_status 0 "${here[@]}" -- ibv_devinfo
	expect_match out 'active_mtu:\s+1024'
}

# check_loss PERCENT MEBIBYTES
check_loss() {
	local n
	make_hosts 2 4200
	for n in 1 2; do
		unbatch $n
		lose $n "$1"
	done
	errand checked "$2"
	has_lost_packets 1
	has_lost_packets 2
}

test_data_is_intact_under_some_loss() { check_loss 1 48; }
test_data_is_intact_under_heavy_loss() { check_loss 10 12; }
test_long_a_gibibyte_under_some_loss() { timeout_s=1500 check_loss 1 1024; }
test_long_a_gibibyte_under_heavy_loss() { timeout_s=1500 check_loss 10 1024; }

has_line() { grep -q "$2" "$1"; }

# Leaves its pid in `client_pid`.
start_errand() {
	at 2
	: >client
	"${here[@]}" "${@:2}" -- transfer 10.0.0.1 "$1" >client 2>&1 &
	client_pid=$!
	eventually has_line client '^connected'
}

# The budget is 8 waits of 268 ms, and the standard lets each last four times that.
test_a_cut_link_uses_up_the_retries() {
	make_hosts 2
	serve rdma:7471 -- transfer 10.0.0.1
	start_errand cut-off
	administer 0 ip link set port1 nomaster
	wait $client_pid || fail "$(<client)"
	local waited_ms
	waited_ms=$(sed -n 's/^gave up after \(.*\) ms/\1/p' client)
	((waited_ms >= 8 * 268 && waited_ms <= 4 * 8 * 268)) || fail "$(<client)"
}

pid_on_host2() { "${host2[@]}" shadownic status --json | jq '.processes[0].pid'; }

test_a_killed_process_disconnects_its_remote_peer() {
	local victim
	make_hosts 2
	for victim in program run; do
		serve rdma:7471 -- transfer 10.0.0.1
		start_errand idle
		if [[ $victim == run ]]; then kill -KILL $client_pid; else kill -KILL "$(pid_on_host2)"; fi
		eventually has_line server DISCONNECTED
		server_wait
	done
}

# Four pairs share one port at each end, while a fifth is killed again and again.
test_processes_share_the_port_and_may_die() {
	local port pids=() pid rounds=1500
	[[ -z ${TEST_SANITIZER-} ]] || rounds=200
	make_hosts 2
	for port in 7001 7002 7003 7004; do
		serve rdma:$port -- rping -s -a 10.0.0.1 -p $port -C $rounds -V -S 4000
		at 2
		timeout 100 "${here[@]}" -- rping -c -a 10.0.0.1 -p $port -C $rounds -V -S 4000 &
		pids+=("$server_pid" $!)
	done
	for port in 7005 7006 7007; do
		serve rdma:$port --fault kill,after=20 -- rping -s -a 10.0.0.1 -p $port
		at 2
		"${here[@]}" -- rping -c -a 10.0.0.1 -p $port >/dev/null 2>&1 &
		expect_status 137 server_wait
		kill -KILL $! 2>/dev/null || true
	done
	for pid in "${pids[@]}"; do wait "$pid"; done
}

test_many_senders_reach_one_receiver() {
	is_slow
	local n pids=() pid
	make_hosts 5 4200
	for n in 2 3 4 5; do
		serve $((18500 + n)) -- ib_write_bw -F -n 2000 -p $((18500 + n))
		pids+=("$server_pid")
	done
	for n in 2 3 4 5; do
		at $n
		timeout 100 "${here[@]}" -- ib_write_bw -F -n 2000 -p $((18500 + n)) 10.0.0.1 >/dev/null &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do wait "$pid"; done
}

test_listening_is_refused_with_the_cause() {
	make_hosts 1
	expect_refusal '10.0.0.9' "${host1[@]}" "${run[@]}" --listen 10.0.0.9 -- true
	"${host1[@]}" python3 -c 'import socket, time
held = socket.socket(type=socket.SOCK_DGRAM)
held.bind(("0.0.0.0", 4791))
print("held", flush=True)
time.sleep(100)' >holder &
	eventually has_line holder held
	expect_refusal 'another user, another program or Soft-RoCE' \
		"${host1[@]}" "${run[@]}" --listen 10.0.0.1 -- true
}

test_no_socket_is_opened_unasked() {
	"${run[@]}" -- transfer 127.0.0.1 >server &
	eventually has_line server listening
	expect_output "" ss --no-header --all --udp --tcp --raw
}

counts_on_host1() {
	"${host1[@]}" shadownic status --json |
		jq -c '.network[0].packets | [.bad_length, .bad_icrc, .bad_opcode, .bad_pkey, .no_qp, .bad_source]'
}

has_dropped_one_of_each() { [[ $(counts_on_host1) == '[1,1,1,1,1,1]' ]]; }

test_bad_packets_are_counted_and_dropped() {
	local qpn
	make_hosts 3
	serve rdma:7471 -- transfer 10.0.0.1
	start_errand idle
	qpn=$("${host1[@]}" shadownic status --json | jq '.processes[0].qps[0].number')
	"${host3[@]}" "$tests/network/roce.py" spoil 10.0.0.3 10.0.0.1 "$qpn"
	eventually has_dropped_one_of_each
	expect_output $'3\n1' "${host1[@]}" "${run[@]}" -- \
		cat /sys/class/infiniband/shadow0/ports/1/counters/port_rcv{,_constraint}_errors
	"${host1[@]}" shadownic status --json >status.json
	expect_output '["rts",1]' jq -c '.processes[0].qps[0] | [.state, .receives.outstanding]' status.json
}

secrets() {
	serve 18515 -- ib_write_bw -F -n 5
	connect --fabric "$((++fabrics))" "$@" -- ib_write_bw -F -n 5 10.0.0.1
	grep 'local address' client | grep -oE '(QPN|RKey) \S+'
}

test_keys_and_qp_numbers_repeat_only_with_a_seed() {
	is_slow
	local fabrics=0 try
	make_hosts 2
	for try in 1 2; do secrets --seed 5 >seeded$try; done
	cmp seeded1 seeded2
	secrets >random
	secrets >>random
	[[ $(sort -u random seeded1 | wc -l) == 6 ]] || fail "$(<random)"
}

# expect_sound FILE LEAST_FRAMES
expect_sound() {
	local count
	count=$("$tests/network/roce.py" check "$1")
	((count >= $2)) || fail "$1 has only $count frames"
	expect_output "$count frames" reparse "$1"
	# A heuristic would take the programs' payloads for other protocols.
	expect_status 0 tshark -r "$1" -Y 'infiniband.bth && !_ws.malformed' \
		--disable-protocol={rpcordma,smc,smb_direct,lnet,iser,fcoib} \
		--disable-heuristic={eth_over_ib,mellanox_eoib}
	[[ $(wc -l <out) == "$count" ]] || fail "tshark decodes only $(wc -l <out) of $count frames"
}

test_captures_of_the_network_are_sound() {
	make_hosts 2
	for prefix in 10.0.0. fd00::; do
		check_rping --pcap rping.pcap
		expect_sound rping.pcap 100
		expect_match out 'CM: ConnectRequest'
		expect_match out 'RC RDMA Read Response'
	done
}

# What a capture shows is what the kernel sent, whose IPv4 ids the ICRC has to foresee.
test_the_wire_itself_is_sound() {
	make_hosts 2
	unbatch 1
	unbatch 2
	administer 0 dumpcap -q -P -i port1 -f 'udp port 4791' -c 500 -w - >wire.pcap 2>sniffer &
	local sniffer=$!
	eventually has_line sniffer '^File'
	errand checked 3
	wait $sniffer
	expect_sound wire.pcap 500
}

test_a_capture_of_shared_memory_holds_all_processes_and_survives_a_kill() {
	local ping='rping -a 127.0.0.1 -p 7174 -S 9000'
	expect_status 137 "${run[@]}" --pcap local.pcap --fault kill,argv=-c,after=20 -- \
		bash -c "$ping -s & until shadownic status | grep -q listens; do sleep 0.02; done; $ping -c"
	expect_sound local.pcap 100
	expect_match out 'CM: ConnectRequest'
	expect_match out 'CM: ConnectReply'
}

has_counted() { [[ $(administer 1 nft list ruleset) == *"counter packets $1 "* ]]; }

# The link is so slow that the sender's socket is still full when the last datagram completes.
test_completed_datagrams_outlive_their_sender() {
	local ending sent=0
	make_hosts 2
	unbatch 2
	administer 2 tc qdisc add dev eth0 root tbf rate 100mbit burst 16k limit 32m ||
		skip "this kernel has no token bucket filter"
	administer 1 nft "add table inet tally; add chain inet tally in {
		type filter hook input priority 0; udp dport 4791 counter drop; }"
	at 2
	# The first finds the neighbour, for which the kernel would queue only a few.
	for ending in "1 close" "8000 close" "8000 exit"; do
		expect_status 0 "${here[@]}" -- datagrams 10.0.0.1 "${ending% *}" "${ending#* }"
		eventually has_counted $((sent += ${ending% *}))
	done
}

test_long_mpi_on_three_hosts() {
	make_hosts 3 4200
	# Stands in for ssh. It is given an address, and then a command line.
	cat >agent <<-END
		#!/bin/bash
		holders=(${holders[*]})
		exec nsenter --target \${holders[\${1##*.}]} --net --uts \
			env -u LD_PRELOAD -u SHADOWNIC_RUN_STATS -u SHADOWNIC_EXIT_MADS \
			shadownic run --listen eth0 --report report\${1##*.}.json -- sh -c "\${*:2}"
	END
	chmod +x agent
	# A daemon that detached would end its `run`, and so its report, before the ranks began.
	expect_status 0 timeout 1000 nsenter --target "${holders[1]}" --user --net --uts --preserve-credentials \
		shadownic run --listen eth0 --report report1.json -- "${mpirun[@]}" --allow-run-as-root \
		--mca plm_rsh_agent "$PWD/agent" --mca plm_rsh_no_tree_spawn 1 --mca mpi_yield_when_idle 1 \
		--leave-session-attached -H 10.0.0.1:2,10.0.0.2:2,10.0.0.3:2 -np 6 "${over_ucx[@]}" \
		collectives 4194304
	expect_match out '^6 ranks agree'
	eventually test -s report2.json -a -s report3.json
	expect_output '[2,2,2]' jq -sc 'map([.processes[] | select(.sends.posted > 0)] | length)' report[123].json
}
