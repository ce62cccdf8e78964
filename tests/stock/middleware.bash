# UCX, libfabric, Open MPI over both, and rdma-core's own tests, unmodified.
# shellcheck disable=SC2154 # tests/shell-test sets $run and $tests

# shellcheck source=tests/stock/common.sh
source "$tests/stock/common.sh"
# shellcheck source=tests/stock/mpi.sh
source "$tests/stock/mpi.sh"

export UCX_NET_DEVICES=shadow0:1 UCX_TLS=rc_verbs,ud_verbs FI_VERBS_IFACE=lo FI_TCP_IFACE=lo
# UCX may reuse a connection request's buffer too early, which is safe only if it is sent inline.
export UCX_UD_VERBS_TX_MIN_INLINE=128

check_ucx() {
	serve 13337 ucx_perftest -n 200 -w 10 "$@"
	connect ucx_perftest 127.0.0.1 -n 200 -w 10 "$@"
	expect_match client '^Final: +200 '
	! grep -E 'UCX +(ERROR|WARN)' client server || fail "UCX complains"
}

test_ucx_lists_both_transports() {
	expect_status 0 "${run[@]}" -- ucx_info -d
	expect_match out 'Transport: rc_verbs'
	expect_match out 'Transport: ud_verbs'
	expect_match out 'Connection manager: rdmacm'
	! grep ERROR out err || fail "UCX complains"
}

test_ucx_tag_lat() { kindly_and_strictly check_ucx -t tag_lat; }
test_ucx_tag_bw() { kindly_and_strictly check_ucx -t tag_bw -s 1000000; }
test_ucx_put_bw() { kindly_and_strictly check_ucx -t ucp_put_bw; }
test_ucx_get() { kindly_and_strictly check_ucx -t ucp_get -s 100000; }
test_ucx_atomics() { check_ucx -t ucp_fadd; }
test_ucx_over_ud_alone() { UCX_TLS=ud_verbs check_ucx -t tag_bw -s 100000; }

test_ucx_connects_through_rdma_cm() {
	export UCX_SOCKADDR_TLS_PRIORITY=rdmacm
	serve rdma:13337 ucx_greeting
	connect ucx_greeting 127.0.0.1
	expect_text server "hello"
}

test_libfabric_sees_lo_only_when_asked() {
	expect_status 0 "${run[@]}" -- fi_info -p verbs
	! grep FI_EP_MSG out || fail "it took lo by itself"
	expect_status 0 "${run[@]}" --lo-as-nic -- fi_info -p verbs
	expect_match out FI_EP_MSG
}

check_libfabric() {
	local run=("${run[@]}" --lo-as-nic)
	serve 47592 fi_pingpong -p verbs -e "$1" -I 20 -S 1024 -c
	connect fi_pingpong -p verbs -e "$1" -I 20 -S 1024 -c 127.0.0.1
	expect_match client '^1k +20 +=20'
}

test_libfabric_msg() { kindly_and_strictly check_libfabric msg; }
test_libfabric_dgram() { kindly_and_strictly check_libfabric dgram; }

# The end that finishes last must not hear that the other has left. See docs/compatibility.md.
test_libfabric_rdm() {
	check_libfabric rdm
	local run=("${run[@]}" --strict --log log --fault 'event-drop,event=disconnected,every=1,optional=yes')
	check_libfabric rdm
}

# check_mpi RANKS MOST_BYTES OPTION...
check_mpi() {
	expect_status 0 timeout 300 "${run[@]}" --lo-as-nic --report mpi.json -- \
		"${mpirun[@]}" -np "$1" "${@:3}" collectives "$2"
	expect_match out "^$1 ranks agree up to $2 bytes"
	expect_traffic mpi.json "$1"
}

test_mpi_over_ucx() { kindly_and_strictly check_mpi 4 1048576 "${over_ucx[@]}"; }
test_mpi_over_libfabric() { kindly_and_strictly check_mpi 2 1048576 "${over_libfabric[@]}"; }
test_long_mpi_over_ucx() { check_mpi 8 16777216 "${over_ucx[@]}"; }
test_long_mpi_over_libfabric() { check_mpi 8 16777216 "${over_libfabric[@]}"; }

# check_mpi_fails AFTER RANKS OPTION...: with a status of its own, and not the timeout's.
check_mpi_fails() {
	expect_status 0 timeout 100 "${run[@]}" --lo-as-nic --fault "device-fatal,rank=1,after=$1" \
		--expect-exit nonzero -- "${mpirun[@]}" -np "${@:2}" collectives 16777216
	expect_match err 'fired on shadow0 in collectives'
}

test_mpi_over_ucx_fails_with_a_device() { check_mpi_fails 100 4 "${over_ucx[@]}"; }
test_long_mpi_over_ucx_fails_with_a_device() { check_mpi_fails 500 8 "${over_ucx[@]}"; }

# They are Debian's, and so need its libraries.
check_pyverbs() {
	[[ -e /usr/share/doc/rdma-core/tests/base.py || -e /usr/share/doc/rdma-core/tests/base.py.gz ]] ||
		skip "this system leaves out /usr/share/doc, where python3-pyverbs has its tests"
	expect_status 0 "${system_run[@]}" -- "$tests/stock/pyverbs" --dev shadow0 --gid 0 "${@:2}"
	expect_match out "^total [0-9]+ pass $1 skip [0-9]+ fail 0 error 0$"
}

test_pyverbs() {
	check_pyverbs 32 test_device. test_pd. test_addr. test_cq_events. test_fork. \
		test_rdmacm_sync_traffic
}

test_long_pyverbs() { check_pyverbs 140; }
