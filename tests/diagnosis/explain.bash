# --explain, and the same messages in the report.
# shellcheck disable=SC2154 # tests/shell-test sets $run

# explains MISTAKE PATTERN...
explains() {
	local pattern
	expect_status 0 timeout 60 "${run[@]}" --explain -- mistake "$1"
	for pattern in "${@:2}"; do expect_match err "^shadownic: mistake\[[0-9]+\]: .*$pattern"; done
}

test_a_write_past_another_process_s_region() {
	need_threads_after_fork
	explains write-past-the-end
	eval "$(tail -n 1 out)"
	expect_match err \
		"QP $b, refused it: rkey $rkey covers 4096 bytes at $address, and the write ends 12 bytes past it"
}

test_each_bad_remote_access() {
	explains bad-remote-access 'starts 3 bytes before it' 'starts 5 bytes past it' \
		'lacks IBV_ACCESS_REMOTE_WRITE' 'rkey 0xabcdef names no region' 'another PD' \
		'is not a multiple of 8' 'has been deregistered' 'qp_access_flags lack IBV_ACCESS_REMOTE_READ'
}

test_each_bad_local_buffer() {
	explains bad-local-buffers 'the buffer ends 1 byte past it' 'holds only 100 bytes' \
		'lacks IBV_ACCESS_LOCAL_WRITE'
}

test_giving_up_on_a_peer() {
	explains give-up-on-the-peer 'no receive posted, and rnr_retry is only 2' \
		'did not answer within retry_cnt 1 and timeout 14: it is in ERR$'
}

test_a_timeout_has_one_cause() {
	explains time-out-in-each-way ': no open device has that QP number at that address$' \
		': it is not an RC QP$' ': it is connected to QP [0-9]+$' ': its device has no QP with that' \
		': it is in RESET$' ': it expects PSN 500,' ': it sends its answers to another address$'
	expect_status 0 "${run[@]}" --explain --fault drop,every=1 -- mistake write-once
	expect_match err 'timeout 14: a fault kept the packets from arriving in time$'
}

test_lost_datagrams() {
	explains lose-datagrams "Q_Key is 0x22, and the QP's is 0x11" 'had no receive posted' \
		'a datagram needs 40 more'
}

test_refused_attributes() {
	explains bad-attributes 'min_rnr_timer is 40, and must be 0 to 31' \
		'cannot go from RESET to RTS, only to INIT' 'needs IBV_QP_ACCESS_FLAGS \| IBV_QP_PKEY_INDEX' \
		'does not take IBV_QP_QKEY' 'port_num is 0, and must be 1'
}

test_refused_arguments() {
	explains bad-arguments 'ibv_create_qp failed with EINVAL: max_send_sge is 99' \
		'ibv_create_cq .* cqe is 0' 'comp_vector is 500' 'needs IBV_ACCESS_LOCAL_WRITE' \
		'EFAULT: the 8 bytes' 'ibv_create_ah .* port_num is 2' 'max_inline_data of 32' \
		'ENOMEM: the receive queue .* max_recv_wr of 64' 'has not reached RTS'
}

test_connecting() {
	explains connect-to-nobody ROUTE_RESOLVED 'initiator_depth is 99' 'status 8: nobody listens'
}

test_reset() { explains reset-with-work-posted 'RESET discarded 40 WRs \(30 sends, 10 receives\)'; }

test_a_fault_is_named_as_the_cause() {
	expect_status 0 "${run[@]}" --explain --fault cqe-error,status=remote-access -- mistake write-once
	expect_match err 'a cqe-error rule made it fail'
}

test_the_report_has_it_without_the_option() {
	expect_status 0 "${run[@]}" --report report.json -- mistake bad-arguments
	expect_text err ""
	expect_output '[["refusal",3]]' jq -c \
		'[.processes[0].diagnosis[] | select(.text | test("is full")) | [.kind, .count]]' report.json
}

test_the_report_keeps_the_first_and_the_last_of_many() {
	expect_status 0 "${run[@]}" --report report.json -- mistake many-refusals
	expect_output '[true,true,100]' jq -c '.processes[0] | [(.diagnosis[0].text | test("1001")),
		(.diagnosis[-1].text | test("1100")), (.diagnosis | length) + .diagnosis_omitted]' report.json
}
