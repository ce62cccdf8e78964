# --check
# shellcheck disable=SC2154 # tests/shell-test sets $run and $tests

# finds MISTAKE COUNT PATTERN [MARK]...: each mark is a comment in misuses.c, whose line is named.
finds() {
	local mark line
	expect_status 0 timeout 60 "${run[@]}" --check --report report.json -- mistake "$1"
	expect_match err "^shadownic: --check found $2 misuse"
	expect_match err "misuse: .*$3"
	for mark in "${@:4}"; do
		line=$(grep -n "/\* $mark \*/" "$tests/diagnosis/misuses.c" | cut -d : -f 1)
		expect_match err "misuses.c:$line\)"
	done
}

# has_types TEXT: the types in the report, sorted. A type that can fail ends in "!".
has_types() {
	expect_output "$1" jq -r '[.processes[].diagnosis[] | select(.kind == "misuse") |
		.type + if .can_fail then "!" else "" end] | unique | join(" ")' report.json
}

is_silent_on() {
	expect_status 0 timeout 60 "${run[@]}" --check -- "$@"
	expect_text err ""
}

test_a_changed_send_buffer_is_one_misuse_however_often() {
	finds change-send-buffer 1 'changed before its completion' 'change: post' 'change: poll'
	has_types 'send-buffer-changed!'
}

test_a_region_deregistered_under_a_wr() {
	finds deregister-under-receive 1 'deregistered under the receive' 'deregister: '{post,dereg}
	finds deregister-under-read 1 'deregistered under the send'
	finds deregister-under-srq 1 'deregistered under the receive .* on SRQ'
	has_types buffer-deregistered
}

test_a_region_unmapped_under_a_wr() {
	finds unmap-under-receive 2 'unmapped before its completion' 'unmap: '{register,post}
	finds unmap-under-waiting-send 2 'unmapped before its completion'
	has_types 'buffer-unmapped region-released'
	finds unmap-under-finished-send 1 'unmapped before its completion'
}

test_a_peer_s_write_to_unmapped_memory() { finds unmap-under-peers-write 1 'released by munmap'; }

test_a_region_whose_address_has_new_memory() {
	finds map-over-region 1 'read from the region .* released by mmap'
	has_types 'stale-region!'
}

test_a_store_to_a_buffer_that_the_device_fills() {
	finds store-to-read-buffer 1 'the send .* was stored to' 'store: read'
	has_types 'read-buffer-changed!'
	finds store-to-receive-buffer 1 'the receive .* was stored to' 'store: receive'
	has_types receive-buffer-changed
	is_silent_on mistake share-buffers-soundly
}

test_completions_that_were_never_polled() {
	finds leave-completions 1 'destroyed with 2 completions that the program never polled'
	has_types completions-unpolled
}

test_ends_that_disagree() {
	finds differ-in-mtu 1 'path_mtu of 1024 bytes, and its peer, QP [0-9]+, of 512'
	has_types 'mtu-mismatch!'
	finds differ-in-read-depth 1 'max_rd_atomic of 4, .* max_dest_rd_atomic of only 1$'
	has_types read-depth-mismatch
	finds fence-between-reads 1 'max_dest_rd_atomic of only 1$'
	has_types read-depth-mismatch
	finds exceed-read-depth 2 'more READs and atomics than that were posted at once'
	has_types 'read-depth-exceeded! read-depth-mismatch'
	is_silent_on mistake agree-with-the-peer
}

test_a_request_that_only_a_retry_saved() {
	finds receive-late-with-few-retries 1 'no receive posted .* rnr_retry is 6'
	has_types 'late-receive!'
	finds connect-late 1 'before its peer, QP [0-9]+, was in RTR'
	has_types early-request
	is_silent_on mistake receive-late-with-endless-retries
}

test_a_cq_too_small() {
	finds small-cq 1 'hold 200 completions, .* 256 WRs' 'small: '{cq,qp}
	has_types 'cq-outgrown!'
}

test_a_destroy_that_is_busy() {
	finds destroy-in-wrong-order 3 'destroying CQ 3 failed with EBUSY' 'busy: '{user,destroy}
	has_types destroy-busy
}

test_objects_left_behind() {
	finds leave-objects 3 '3 PDs are left at exit' 'leave: '{create,exit}
	finds close-over-objects 1 'a PD was never destroyed'
	has_types objects-left
}

test_a_leak_that_grows_with_each_connection() {
	finds leak-with-each-connection '[0-9]+' '8 .* from 8 connections were never' 'leak: register'
	has_types 'destroy-busy leak-per-connection! objects-left'
	finds leak-by-several-paths '[0-9]+' '4 .* from 4 connections were never'
	finds fill-a-cache '[0-9]+' 'never destroyed'
	has_types 'destroy-busy objects-left'
}

test_what_only_looks_wrong_passes() {
	is_silent_on mistake only-look-like-misuse
	is_silent_on mistake close-in-a-destructor
}

test_the_fixed_examples_pass() {
	local twin
	for twin in "$TEST_BUILD"/lib/shadownic/*_fixed; do is_silent_on "$twin"; done
}

test_a_misuse_is_printed_while_the_program_runs_and_is_in_the_report() {
	"${run[@]}" --check --report report.json -- mistake change-send-buffer-and-hang >out 2>live &
	eventually grep -q 'misuse: the buffer' live
	kill $!
	wait $! || true
	expect_output '["posted at:","found changed by the poll at:"]' \
		jq -c '[.processes[0].diagnosis[] | select(.kind == "misuse").stacks[].caption]' report.json
}

test_without_run_the_library_prints_addresses() {
	expect_status 0 "${run[@]}" -- env SHADOWNIC_CHECK=1 mistake small-cq
	expect_match err 'misuse: CQ 3 is too small'
	expect_match err '/mistake\+0x[0-9a-f]+$'
}

test_an_object_that_a_forked_child_destroys() {
	local message='a forked child \(pid [0-9]+\) destroyed the region with lkey'
	expect_status 0 timeout 60 "${run[@]}" --check --explain -- verbs_fork 'region_*'
	expect_match err "\]: $message"
	expect_match err "misuse: $message"
	expect_match err 'deregister \(.*fork_test.c'
}
