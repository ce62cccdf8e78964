# Mistakes that crash or hang rdma-core are reported, and then crash or hang here too.

# expect_crash MISTAKE PATTERN
expect_crash() {
	ulimit -c 0
	ASAN_OPTIONS=${ASAN_OPTIONS-}:handle_segv=0 TSAN_OPTIONS=${TSAN_OPTIONS-}:handle_segv=0 \
		expect_status 139 shadownic run -- cm_misuse "$1"
	expect_match err "misuse: $2.*rdma-core crashes here"
	expect_match err 'bin/cm_misuse\+0x'
}

# expect_hang MISTAKE PATTERN
expect_hang() {
	local status=0
	rm -f err
	shadownic run -- cm_misuse "$1" 2>err &
	eventually grep -qsE "$2" err
	sleep 0.2
	kill $!
	wait $! || status=$?
	((status == 143)) || fail "$1 ended with status $status"
}

test_destroying_what_is_not_there_crashes() {
	expect_crash absent_qp 'rdma_destroy_qp .* has no QP'
	expect_crash absent_srq 'rdma_destroy_srq .* has no SRQ'
	expect_crash null_list 'ibv_free_device_list was given NULL'
	expect_crash null_devices 'rdma_free_devices was given NULL'
	expect_crash null_id 'rdma_destroy_id was given NULL'
	expect_crash null_channel 'rdma_destroy_event_channel was given NULL'
	expect_crash null_qp 'ibv_destroy_qp was given NULL'
	expect_crash null_cq 'ibv_destroy_cq was given NULL'
	expect_crash null_srq 'ibv_destroy_srq was given NULL'
	expect_crash null_ah 'ibv_destroy_ah was given NULL'
	expect_crash null_mr 'ibv_dereg_mr was given NULL'
	expect_crash null_comp_channel 'ibv_destroy_comp_channel was given NULL'
	expect_crash null_pd 'ibv_dealloc_pd was given NULL'
	expect_crash null_context 'ibv_close_device was given NULL'
	expect_crash destroy_twice 'rdma_destroy_event_channel was called twice'
}

test_using_a_destroyed_id_crashes() {
	local call
	for call in reject disconnect destroy_qp destroy_id; do
		expect_crash "late_$call" "rdma_$call .* has been destroyed"
	done
}

test_using_what_is_not_there_crashes() {
	expect_crash read_null_channel 'rdma_get_cm_event was given NULL'
	expect_crash early_route 'rdma_resolve_route .* has no device'
	expect_crash early_qp 'rdma_create_qp .* has no device'
	expect_crash early_srq 'rdma_create_srq .* has no device'
	expect_crash early_connect 'rdma_connect .* has no device'
	expect_crash early_accept 'rdma_accept .* has no device'
	expect_crash bare_accept 'rdma_accept was given no conn_param'
	expect_crash no_recv_cq 'a QP was created with no recv_cq'
	expect_crash no_send_cq 'a QP was created with no send_cq'
}

test_using_a_destroyed_channel_is_reported() {
	local mistake
	for mistake in late_read late_create late_migrate late_destroy; do
		expect_status 0 shadownic run -- cm_misuse $mistake
		expect_match err 'misuse: rdma_[a-z_]+ was .* has been destroyed'
	done
}

test_waiting_for_what_cannot_come_hangs() {
	expect_hang no_listen 'misuse: rdma_get_request .* does not listen'
	expect_hang no_connection 'misuse: rdma_disconnect .* has no connection left'
	expect_hang early_leave 'rdma_leave_multicast is waiting for the program to acknowledge'
}
