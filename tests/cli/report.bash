# What --report writes.
# shellcheck disable=SC2154,SC2016 # tests/shell-test sets $tests; jq and sh have their own variables

reported=(shadownic run --report report.json)

# holds FILTER JSON
holds() {
	expect_output "$2" jq -c "$1" report.json
}

# A later release may add fields, but each of these must stay as it is.
test_report_holds_all_that_version_1_did() {
	expect_status 3 env RANK=2 "${reported[@]}" --seed 18446744073709551615 --time-scale 0.5 \
		--fault qp-fatal,after=2 --fault kill,rank=7 -- \
		actor open qp recv destroy qp recv:4 send:3 poll:7 inject:port-down,scope=host exit:3
	expect_output '' jq -c --slurpfile old "$tests/cli/samples/version-1.report.json" '
		def varies: IN("pid", "time_ns", "shadownic");
		. as $new | $old[0] | tostream | select(length == 2) | . as [$path, $value]
		| ($new | getpath($path[:-1])) as $parent | $path[-1] as $key
		| select(($parent | has($key) | not) or
			if $key | varies then ($parent[$key] | type) != ($value | type)
			else $parent[$key] != $value end)' report.json
}

test_report_is_written_when_the_program_crashes() {
	local signal
	ulimit -c 0
	for signal in 6 9 11; do
		expect_status $((128 + signal)) "${reported[@]}" -- actor open qp recv:3 raise:$signal
		holds '[.passed, .command.signal, (.processes[] | .signal, .receives.outstanding)]' \
			"[false,$signal,$signal,3]"
	done
}

test_report_is_written_when_run_is_told_to_end() {
	mkfifo in
	"${reported[@]}" -- actor open qp recv obey <>in >pid &
	eventually test -s pid
	kill -TERM $!
	wait $! || true
	holds '[.command.signal, .processes[].receives.posted]' '[15,1]'
}

test_report_is_written_when_run_is_killed_alone_or_with_its_group() {
	local sign
	mkfifo in
	for sign in '' -; do
		rm -f pid
		setsid "${reported[@]}" -- actor open qp recv:2 obey <>in >pid &
		eventually test -s pid
		kill -KILL -- "$sign$!"
		eventually grep -q '^}' report.json
		holds '[.passed, .command.signal, .processes[].receives.outstanding]' '[false,9,2]'
	done
}

test_verify_makes_up_for_a_run_that_was_killed() {
	mkfifo in
	shadownic run --require-traffic -- actor open qp recv obey <>in >pid &
	eventually test -s pid
	kill -KILL $!
	wait $! || true
	expect_status 0 shadownic verify --report report.json
	holds '[.processes[].receives.posted]' '[1]'
}

test_each_process_has_its_own_exit_status() {
	expect_status 0 "${reported[@]}" --fault kill -- \
		sh -c 'actor open exit:4; actor open qp send poll; actor open fork:5 open exit:6; true'
	holds '[.processes[] | [.exit_status, .signal]]' '[[4,null],[null,9],[5,null],[6,null]]'
}

test_parent_records_an_exit_status_that_its_child_could_not() {
	local shell
	for shell in sh bash; do
		expect_status 0 "${reported[@]}" -- \
			$shell -c 'actor open raise:9; actor open _exit:3; actor fork:0 open raise:15; true'
		holds '[.processes[] | [.exit_status, .signal]]' '[[null,9],[3,null],[null,15]]'
	done
}

test_every_way_of_waiting_records_the_status_and_still_works() {
	cat >parent.py <<-'EOF'
		import os, signal
		def start(*steps):
		    return os.posix_spawnp("actor", ["actor", "open", *steps], os.environ)
		assert (start("_exit:1"), 1 << 8) == os.wait()
		assert (start("_exit:2"), 2 << 8) == os.wait3(0)[:2]
		assert os.wait4(start("_exit:3"), 0)[1] == 3 << 8
		assert os.waitid(os.P_PID, start("_exit:4"), os.WEXITED).si_status == 4
		assert os.waitid(os.P_PID, start("raise:15"), os.WEXITED).si_status == 15
		pid = start(f"raise:{signal.SIGSTOP}")
		assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
		assert os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG) is None
		os.kill(pid, 9)
		assert os.waitpid(pid, 0) == (pid, 9)
	EOF
	expect_status 0 "${run[@]}" --report report.json -- python3 parent.py
	holds '[.processes[] | .exit_status // -.signal]' '[1,2,3,4,-15,-9]'
}

test_unknown_exit_status_is_not_made_up() {
	expect_status 0 "${reported[@]}" -- sh -c \
		'LD_PRELOAD= sh -c "LD_PRELOAD=$LD_PRELOAD actor open raise:9; true"; true'
	holds '.processes[] | [.running, .exit_status, .signal]' '[false,null,null]'
}

test_daemon_is_reported_as_running() {
	mkfifo in
	expect_status 0 "${reported[@]}" -- \
		sh -c 'actor open qp recv obey <>in >pid & until test -s pid; do sleep 0.02; done'
	holds '.processes[] | [.pid, .running, .receives.outstanding]' "[$(<pid),true,1]"
}

test_nested_run_leaves_the_outer_report_whole() {
	expect_status 0 "${reported[@]}" -- sh -c \
		'shadownic run --report inner.json --fabric other -- actor open; shadownic run -- actor open'
	holds '.processes | length' 2
	expect_output 1 jq '.processes | length' inner.json
}

test_totals_stay_exact_past_the_objects_that_are_listed() {
	expect_status 0 "${reported[@]}" -- actor open repeat:1100:qp+recv:2+destroy
	holds '.processes[] | [(.qps | length, (map(.count) | add)), .receives.discarded]' \
		'[1025,1100,2200]'
}

test_any_argument_stays_text() {
	expect_status 0 "${reported[@]}" -- actor open $'note:"\\\n\xff\xc3\xa9'
	holds '.command.arguments[2], .processes[0].command_line[11:]' \
		"$(printf '"note:\\"\\\\\\n\xef\xbf\xbd\xc3\xa9"\n%.0s' 1 2)"
}

test_report_can_be_named_by_a_variable_and_for_the_run() {
	SHADOWNIC_REPORT=report.%p shadownic run -- true &
	wait $!
	expect_output '[true,[]]' jq -c '[.passed, .processes]' report.$!
}

test_lost_report_fails_the_run() {
	expect_refusal 'cannot write the report /dev/full' shadownic run --report /dev/full -- true
}
