# Streams, signals and exit status pass through `run`.
# shellcheck disable=SC2016 # the inner shells expand their own variables

# With a rule to check, `run` stays as the program's parent. Without, it becomes the program.
supervise=(shadownic run --fault 'device-fatal,optional=yes' --)

in_both_ways() {
	"$1" shadownic run --
	"$1" "${supervise[@]}"
}

# How the command ended: its status, or minus its signal.
ending_of() {
	python3 -c 'import subprocess, sys; print(subprocess.call(sys.argv[1:]))' "$@"
}

has_ended() {
	[[ ! -e /proc/$1 ]] || grep -qs '^State:.Z' "/proc/$1/status"
}

is_stopped() {
	grep -q '^State:.T' "/proc/$1/status"
}

test_healthy_run_is_silent() {
	expect_output '' shadownic run -- true
}

check_streams() {
	expect_status 7 "$@" sh -c 'cat; echo error >&2; echo more >&3; exit 7' <<<input 3>extra
	expect_text out input
	expect_match err '^error$'
	expect_text extra more
}

test_streams_and_status_pass_through() {
	in_both_ways check_streams
}

check_unusable_program() {
	expect_status 127 "$@" no-such-program
	expect_match err "cannot run 'no-such-program': No such file"
	touch plain-file
	expect_status 126 "$@" ./plain-file
	expect_match err 'Permission denied'
}

test_unusable_program_gives_126_or_127() {
	in_both_ways check_unusable_program
}

check_death_by_signal() {
	expect_status 0 ending_of "$@" sh -c 'kill -TERM $$'
	expect_text out -15
	expect_status 0 ending_of "$@" sh -c 'kill -KILL $$'
	expect_text out -9
}

test_death_by_signal_passes_through() {
	in_both_ways check_death_by_signal
}

check_forwarding() {
	local signal status
	for signal in TERM HUP USR1 ALRM; do
		rm -f ready
		"$@" sh -c "trap 'exit 42' $signal; touch ready; while :; do sleep 0.02; done" &
		eventually test -e ready
		kill -$signal $!
		status=0
		wait $! || status=$?
		((status == 42)) || fail "SIG$signal gave status $status"
	done
}

test_signals_reach_the_program() {
	in_both_ways check_forwarding
}

check_kill() {
	rm -f pid
	"$@" sh -c 'echo $$ >pid; exec sleep 600' &
	eventually test -s pid
	kill -KILL $!
	eventually has_ended "$(<pid)"
}

test_killing_run_kills_the_program() {
	in_both_ways check_kill
}

test_job_can_be_stopped_and_continued() {
	set -m
	"${supervise[@]}" sh -c 'echo $$ >pid; exec sleep 600' &
	local parent=$!
	set +m
	eventually test -s pid
	kill -TSTP $parent
	eventually is_stopped "$(<pid)"
	eventually is_stopped $parent
	kill -CONT $parent
	eventually grep -q '^State:.S' "/proc/$(<pid)/status"
}

test_interrupt_from_the_terminal_arrives_once() {
	cat >count.py <<-'EOF'
		import signal
		signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
		print("ready", flush=True)
		senders = [signal.sigwaitinfo([signal.SIGINT]).si_pid]
		while more := signal.sigtimedwait([signal.SIGINT], 0.3):
		    senders.append(more.si_pid)
		print("senders", senders, flush=True)
	EOF
	cat >terminal.py <<-'EOF'
		import os, pty, sys
		pid, fd = pty.fork()
		if pid == 0:
		    os.execvp(sys.argv[1], sys.argv[1:])
		screen = open(fd)
		screen.readline()
		os.write(fd, b"\x03")
		print(screen.readline())
		os.waitpid(pid, 0)
	EOF
	expect_status 0 python3 terminal.py "${supervise[@]}" python3 count.py
	expect_match out 'senders \[0\]'
}

test_ignored_and_blocked_signals_are_inherited_unchanged() {
	local start=(env '--ignore-signal=CHLD,HUP' --block-signal=USR2)
	local show=(grep -E '^Sig(Blk|Ign)' /proc/self/status)
	expect_status 0 "${start[@]}" "${supervise[@]}" "${show[@]}"
	expect_text out "$("${start[@]}" "${show[@]}")"
}

test_program_gets_no_descriptor_of_ours() {
	expect_status 0 "${supervise[@]}" ls /proc/self/fd
	# shellcheck disable=SC2012 # the same program, so that it opens the same descriptors
	expect_text out "$(ls /proc/self/fd)"
}

test_reader_sees_the_program_close_its_output() {
	mkfifo pipe
	"${supervise[@]}" sh -c 'exec sleep 600 >&-' >pipe &
	expect_output '' timeout 20 cat pipe
}

test_daemon_outlives_run_and_keeps_its_device() {
	mkfifo go
	expect_status 0 "${supervise[@]}" sh -c '(read -r _ <go; ls /sys/class/infiniband >seen) &'
	echo >go
	eventually test -s seen
	expect_text seen shadow0
}

# shellcheck disable=SC2154 # tests/shell-test sets $run
test_child_that_opens_no_device_gets_no_thread_or_descriptor() {
	local look='ls /proc/$$/task | wc -l; ls /proc/$$/fd'
	expect_output "$(bash -c "$look")" "${run[@]}" -- bash -c "$look"
	expect_status 0 "${run[@]}" --fabric ./fabric -- find fabric -name 'process-*' -o -name table
	expect_text out ""
}

test_static_program_is_run_with_a_warning() {
	echo 'int main(void) { return 7; }' | cc -static -x c -o static -
	expect_status 7 shadownic run -- ./static
	expect_match err '^shadownic: ./static is linked statically'
	expect_status 7 env "PATH=$PATH:" shadownic run -- static
	expect_match err 'linked statically'
}

test_setuid_program_is_run_with_a_warning() {
	[[ -u /usr/bin/mount ]] || skip "mount is not setuid here"
	expect_status 0 shadownic run -- mount --version
	expect_match err "^shadownic: .*mount gains privileges.*put 'shadownic run' after it"
}
