# `inject`, `heal` and `status`, on processes that are running.

declare -A pid_of job_of to from

# start NAME [OPTION]...: an actor with one QP, which then waits to be told more.
start() {
	local input output pid
	mkfifo "$1.in" "$1.out"
	shadownic run "${@:2}" -- actor "note:$1" open qp obey <"$1.in" >"$1.out" 2>"$1.err" &
	job_of[$1]=$!
	exec {input}>"$1.in" {output}<"$1.out"
	read -r pid <&"$output"
	pid_of[$1]=$pid to[$1]=$input from[$1]=$output
}

# sees NAME STEP TEXT: the actor does the step, and prints that.
sees() {
	local line
	echo "$2" >&"${to[$1]}"
	while read -r line <&"${from[$1]}" && [[ $line != . ]]; do
		echo "$line"
	done >seen
	expect_text seen "$3"
}

nothing_matches() {
	expect_status 1 shadownic "${@:2}"
	expect_match err "^shadownic: nothing matched: .*$1"
}

test_inject_and_heal_have_taken_effect_on_return() {
	start a
	start b
	expect_output '' shadownic inject 'Port_Down, name=outage'
	sees a events 'port error'
	sees b port down
	expect_output '' shadownic heal outage
	sees a events 'port active'
	sees b port active
	nothing_matches "no rule named 'outage'" heal outage
}

test_rule_picks_its_process() {
	start a
	start b --fault kill,optional=yes
	RANK=4 start c
	expect_output '' shadownic inject port-down --pid "${job_of[b]}"
	[[ ${job_of[b]} != "${pid_of[b]}" ]]
	sees a port active
	sees b port down
	expect_output '' shadownic inject port-down,rank=4
	sees a port active
	sees c port down
	expect_output '' shadownic inject port-down,argv=note:a,exe=actor
	expect_output '' shadownic heal --pid "${pid_of[c]}"
	sees a port down
	sees c port active
}

test_inject_fails_if_nothing_matched() {
	nothing_matches 'no process has opened a device' inject port-down
	nothing_matches "no rule named 'outage'" heal outage
	start a
	nothing_matches 'no target in 1 process' inject port-down,exe=other
	nothing_matches 'no target in 1 process' inject qp-fatal,nth-qp=2
	nothing_matches 'applies only to a guest' inject reset-request
	nothing_matches 'no process' inject port-down --fabric other
	sleep 600 &
	nothing_matches "neither process $! nor" inject port-down --pid $!
	sees a events ''
}

test_misuse_is_refused() {
	start a
	expect_refusal 'no rule given' shadownic inject
	expect_refusal "the nearest is 'port-down'" shadownic inject prot-down
	expect_refusal 'one rule at a time' shadownic inject 'kill;kill'
	expect_refusal "unexpected 'after=3'" shadownic inject kill after=3
	expect_refusal "unknown device 'shadow1'" shadownic inject kill,dev=shadow1
	expect_refusal "'me' is not a process id" shadownic inject kill --pid me
	expect_refusal 'name is empty' shadownic heal ''
	sees a port active
}

test_injected_kill_succeeds() {
	local status=0
	start a
	expect_output '' shadownic inject kill
	wait "${job_of[a]}" || status=$?
	((status == 137))
}

test_injected_trigger_waits_and_verify_wants_it_to_fire() {
	start a
	expect_output '' shadownic inject verb-fail,verb=ibv_alloc_pd,errno=EPERM,after=1
	sees a pd 0
	expect_refusal 'never fired' shadownic verify
	sees a pd EPERM
	expect_status 0 shadownic verify
}

test_heal_ends_a_rule_of_the_command_line() {
	start a --fault qp-stall,name=slow
	sees a recv ''
	sees a send ''
	eventually grep -q fired a.err
	expect_output '' shadownic heal slow
	sees a poll:2 ''
}

test_heal_reaches_a_process_that_has_closed_its_device() {
	start a
	expect_output '' shadownic inject device-fatal
	sees a close ''
	sees a open EIO
	expect_output '' shadownic heal device-fatal
	sees a open ''
	sees a pd 0
}

test_fault_of_the_host_affects_running_and_later_processes() {
	start a --fault port-down,scope=host,verb=ibv_alloc_pd,after=1
	start b
	sees b port active
	sees a pd 0
	eventually grep -q holds b.err
	sees b port down
	start c
	sees c port down
	expect_status 0 shadownic status
	expect_match out '^Holds for the host: port-down,'
	expect_output '' shadownic heal port-down
	sees a port active
	sees b port active
	sees c port active
}

test_fault_of_the_host_needs_no_process() {
	expect_output '' shadownic inject device-fatal,scope=host,name=dead
	expect_status 0 shadownic run -- actor open
	expect_text out EIO
	expect_output 0 shadownic run --fabric other -- actor open pd
	nothing_matches "no rule named 'daed'" heal daed
	expect_output '' shadownic heal dead
	expect_output 0 shadownic run -- actor open pd
}

test_status_shows_outstanding_work_even_of_a_stopped_process() {
	expect_status 0 shadownic status
	expect_match out '^No running process'
	start a --fault kill,after=9
	sees a recv:5 ''
	sees a send:2 ''
	sees a poll:4 ''
	kill -STOP "${pid_of[a]}"
	expect_status 0 shadownic status
	expect_match out "^Process ${pid_of[a]}: actor note:a "
	expect_match out '^Rule: kill,after=9 has fired 0 times'
	expect_match out '^  shadow0 +rc +(0x[0-9a-f]{6}) rts +\1 +2 +0 +5 +3$'
	shadownic status --json >status.json
	expect_output "[\"shadownic-status\",${pid_of[a]},true,3]" jq -c \
		'[.format, (.processes[] | .pid, .running, .qps[0].receives.outstanding)]' status.json
}

test_status_hides_control_characters_of_a_command_line() {
	start $'a\e[2J'
	expect_status 0 shadownic status
	expect_match out 'note:a\?\[2J'
}

test_watch_prints_a_document_a_line() {
	shadownic status --watch --json >lines &
	eventually test -s lines
	start a
	eventually grep -q '^{.*"program":"actor".*}$' lines
}
