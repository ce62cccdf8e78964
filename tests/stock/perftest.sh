# shellcheck shell=bash
# perftest calibrates the CPU's clock against gettimeofday(), and that fails on a busy machine. With
# -F a bandwidth test then reports a rate of 0, but a latency test reports `inf` unless it counts cycles.

# Sets `perftest_options` for 200 iterations of PROGRAM.
choose_perftest_options() {
	perftest_options=(-F -n 200)
	[[ $1 != *_lat ]] || perftest_options+=(--report-cycles)
}

# expect_perftest_result PROGRAM: in the client's output and report, `client` and `client.json`.
expect_perftest_result() {
	# The row has the size, the iterations, and then the least latency or the peak rate.
	local figure='[0-9]+\.[0-9]+'
	[[ $1 != *_lat ]] || figure='[1-9][0-9]*\.[0-9]+'
	expect_match client "^ *[0-9]+ +200 +$figure"
	expect_output true jq '[.processes[].sends] | (map(.completed + .silent) | add) >= 199 and
		(map(.posted) | add) >= 200 and all(.failed == 0)' client.json
}
