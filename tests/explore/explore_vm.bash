# explore drives `shadownic vm`. A script stands in for that here, so no guest boots.
# shellcheck disable=SC2154 # tests/shell-test sets $tests
# shellcheck source=tests/explore/support.sh
source "$tests/explore/support.sh"

# kernel_has RULE FINDING...: under rules that match the pattern, vm reports these findings.
kernel_has() {
	local IFS=,
	echo "$1 [${*:2}]" >>bugs
}

# finding KIND FUNCTION [FUNCTION_OUTSIDE_THE_MODULE]
finding() {
	printf '{"kind":"%s","title":"%s in %s","function":"%s","owed":["QP 1 has 1 send"],' "$1" "$1" "$2" "$2"
	printf '"stack":[%s"%s+0x1f4/0x230 [ib_cm]"]}' "${3:+\"$3+0x1/0x9\",}" "$2"
}

# explore_guest STATUS [OPTION]...
explore_guest() {
	mkdir -p kernel
	ln -sf "$tests/explore/stand-in-vm" shadownic
	expect_status "$1" shadownic explore --json result.json "${@:2}" -- ./shadownic vm --kernel kernel -- ./test.sh
	cp out text
}

boots() { expect_output "$1" grep -c . boots; }

test_an_oops_is_one_finding_however_many_faults_reach_it() {
	kernel_has 'command-fail,command=create-cq,after=[12]' "$(finding oops free_cq)"
	explore_guest 1 --kinds command-fail --site create-cq --junit result.xml --html page.html
	expect_match result.xml '<failure message="the kernel crashes in free_cq'
	expect_match page.html 'Where the kernel crashes'
	expect_match page.html '1 place against 1 kind of fault'
	result_is '[["crash","free_cq",2]]' '[.findings[] | [.type, .at.function, .runs]]'
	result_is '{"function":"free_cq","file":null,"line":null,"module":"ib_cm"}' '.findings[0].threads[0].frames[0]'
	expect_match text 'Struck:  command=create-cq, use 3 of 3$'
	expect_match text 'Why:     QP 1 has 1 send'
	expect_match text 'Replay:  ./shadownic vm --kernel kernel --fault command-fail,command=create-cq,after=2 -- ./test.sh$'
	result_is "the test's own line" '.findings[0].output'
	boots 4
	cp result.json known.json
	explore_guest 0 --kinds command-fail --site create-cq --known known.json
}

test_stuck_tasks_are_one_hang_that_a_longer_wait_confirms() {
	kernel_has 'gsi-lost,after=0' "$(finding stuck a_victim __flush_work)" "$(finding stuck cm_remove_one)"
	explore_guest 1 --kinds gsi-lost
	result_is '[["hang","cm_remove_one",2]]' '[.findings[] | [.type, .at.function, (.threads | length)]]'
	expect_output 1 grep -c -- '--stuck-after 105000ms' boots
}

test_a_task_that_is_blocked_when_time_runs_out_gets_a_longer_run() {
	kernel_has 'gsi-lost,after=0' "$(finding timeout '')" "$(finding timeout cm_remove_one)"
	explore_guest 0 --kinds gsi-lost
	expect_output 1 grep -c -- '--stuck-after 105000ms' boots
}

test_a_lost_mad_is_owed_only_once_the_device_is_removed() {
	kernel_has 'gsi-lost,after=0' "$(finding stuck cm_destroy_id)"
	explore_guest 0 --kinds gsi-lost
	result_is '["cm_destroy_id"]' '[.waiting[].at.function]'
	kernel_has 'gsi-lost,after=0' "$(finding stuck cm_destroy_id)" "$(finding stuck cma_remove_one)"
	explore_guest 1 --kinds gsi-lost
	result_is '["cma_remove_one"]' '[.findings[].at.function]'
	kernel_has 'qp-fatal,op=send,after=0' "$(finding stuck cm_destroy_id)"
	explore_guest 1 --kinds qp-fatal
}

test_a_guest_that_stops_without_a_word_has_not_survived() {
	QEMU_DIES=1 explore_guest 1 --kinds gsi-lost
	result_is '["failure"]' '[.findings[].type]'
}

test_a_task_that_only_waited_long_is_no_hang() {
	kernel_has 'gsi-lost,after=0' "$(finding stuck slow_command)"
	STUCK_ENDS=1 explore_guest 0 --kinds gsi-lost
	result_is '[]' .findings
}

test_a_command_that_fails_or_never_ends_is_no_finding() {
	kernel_has 'qp-fatal,op=send,*' "$(finding timeout '')"
	explore_guest 0 --kinds qp-fatal
	result_is '[["slow"],true]' '[[.notes[].type], any(.runs[]; .exit_status == 1)]'
	explore_guest 1 --kinds qp-fatal --wrong-exit 1
}

test_a_warning_with_no_fault_is_a_finding_and_blames_no_fault() {
	kernel_has '*' "$(finding warning probe)"
	explore_guest 1 --kinds gsi-lost
	result_is '[["warning",null]]' '[.findings[] | [.type, .fault]]'
	result_is '["survived"]' '[.runs[].verdict] | unique'
}

test_every_place_and_several_faults_come_before_any_repeat() {
	local rule
	explore_guest 0
	sed -nE '2,7s/.*--fault ([^ ]*).*/\1/p' boots >first
	(($(grep -oE 'command=[^,]*|op=[^,]*|gsi' first | sort -u | wc -l) == 6))
	(($(cut -d, -f1 first | sort -u | wc -l) >= 4))
	# vm takes each rule, and only then misses the kernel.
	for rule in $(jq -r '[.runs[].fault | sub(",after=[0-9]+"; "")] | unique[]' result.json); do
		expect_refusal 'vmlinuz' shadownic vm --kernel kernel --fault "$rule" -- true
	done
}

test_faults_that_do_not_fire_are_no_pass() {
	NEVER_FIRES=1 explore_guest 2 --kinds gsi-lost
	expect_match err 'no fault fired'
}

test_the_budget_ends_a_guest_that_is_running() {
	HANGS=1 explore_guest 2 --budget 2s
	expect_match err 'budget'
	[[ ! -e pid ]] || expect_status 1 kill -0 "$(cat pid)"
}

test_the_report_of_the_real_vm_is_read() {
	mkdir -p kernel/boot
	touch kernel/boot/vmlinuz-1.0
	printf 'kernel/drivers/%s.ko\n' ib_uverbs rdma_ucm mana mana_ib >kernel/modules.builtin
	printf '%s\n' 'control kernel 1.0' 'control started' 'console BUG: a bad address' \
		'console RIP: 0010:free_cq+0x1/0x9 [mana_ib]' 'console ---[ end trace ]---' >play
	expect_status 1 shadownic explore --json result.json -- \
		shadownic vm --kernel kernel --qemu "$tests/vm/fake_guest.py" true
	result_is '[["crash","free_cq","Linux 1.0",""]]' '[.findings[] | [.type, .at.function, .command_line, .output]]'
}

test_a_vm_that_cannot_start_says_why() {
	mkdir empty
	expect_status 2 shadownic explore -- shadownic vm --kernel empty -- true
	expect_match err 'exits with status 125'
}

test_the_state_is_stale_once_the_driver_is_rebuilt() {
	explore_guest 0 --kinds gsi-lost --state state
	explore_guest 0 --kinds gsi-lost --state state
	expect_match err 'has finished'
	echo new >kernel/mana_ib.ko
	explore_guest 0 --kinds gsi-lost --state state
	expect_match err 'is stale'
}

test_an_option_that_cannot_apply_is_refused() {
	local vm=(shadownic vm --kernel kernel)
	expect_refusal 'does not apply to a guest' shadownic explore --server true -- "${vm[@]}" -- true
	expect_refusal 'give --seed to vm' shadownic explore --seed 1 -- "${vm[@]}" -- true
	expect_refusal 'does not try pause on a guest' shadownic explore --kinds pause -- "${vm[@]}" -- true
	expect_refusal 'applies only to .shadownic vm' shadownic explore --kinds command-fail -- true
	expect_refusal 'cannot apply to a guest' shadownic explore --replay pause,verb=ibv_poll_cq,by=1ms -- "${vm[@]}" -- true
	expect_refusal 'give --timeout to explore' shadownic explore -- "${vm[@]}" --timeout 1 -- true
	expect_refusal 'needs a kernel' shadownic explore -- shadownic vm -- true
	expect_refusal 'leave out --report' shadownic explore -- "${vm[@]}" --report=mine -- true
}
