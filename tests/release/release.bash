# The command lines in the docs of an earlier release still work. Its stored files are in samples/,
# under tests/cli and tests/explore.
#
# The lines are about shadownic, so `writer` stands in for each program that they name. tests/stock
# runs the real ones.
# shellcheck disable=SC2154 # tests/shell-test sets $tests, and make_hosts $host1

# shellcheck source=tests/network/hosts.sh
source "$tests/network/hosts.sh"

make_stand_ins() {
	local name
	mkdir bin
	for name in ib_write_bw ibv_rc_pingpong rping fi_pingpong pytest make gdb valgrind; do
		ln -s "$TEST_BUILD/bin/writer" "bin/$name"
	done
	# A launcher starts the shadownic that follows it. Docker's volume is a folder here.
	cat >bin/sudo <<-'END'
		#!/bin/bash
		while (($#)) && [[ $1 != shadownic ]]; do shift; done
		(($#)) || exec writer
		exec "${@/#\/fabric/.}"
	END
	chmod +x bin/sudo
	ln -s sudo bin/mpirun
	ln -s sudo bin/docker
	PATH=$PWD/bin:$PATH
}

enter_new_folder() {
	local name
	cd "$(mktemp -d)" || exit
	for name in my_test test run-tests client server job valkey; do
		cp "$TEST_BUILD/bin/writer" "$name"
	done
	ln -s "$tests/../examples" .
	export SHADOWNIC_FABRIC=$PWD/fabric GITHUB_ENV=$PWD/github.env
	touch "$GITHUB_ENV"
}

# Leaves what the line printed in `out`, and its exit status in $status.
run_line() {
	local line=$1 setting
	case $line in
	*' inject '*)
		coproc shadownic run -- actor open qp obey
		read -r target <&"${COPROC[0]}"
		line=${line/1234/$target}
		;;
	*' --listen '*) line="${host1[*]} $line" ;;
	*' explore '*) [[ $line == *--kinds* ]] || line=${line/ -- / $narrowing -- } ;;
	esac
	status=0
	eval "$line" >out 2>&1 </dev/null || status=$?
	while read -r setting; do export "${setting?}"; done <"$GITHUB_ENV"
}

run_paragraph() {
	local mark text last='' status=0 target
	enter_new_folder
	while read -r mark text; do
		case $mark in
		'$')
			((status == 0)) || break
			run_line "$text"
			last=$text
			;;
		'?')
			((status == text)) || fail "status $status, not $text, from: $last"$'\n'"$(<out)"
			status=0
			;;
		'>') expect_match out "$text" ;;
		esac
	done <<<"$1"
	((status == 0)) || fail "status $status from: $last"$'\n'"$(<out)"
}

# follow FILE [OPTION]...: the options are added to each exploration.
follow() {
	local narrowing=${*:2} paragraph paragraphs
	make_stand_ins
	make_hosts 1 9000
	administer 1 ip address add 192.0.2.1/24 dev eth0
	administer 1 ip address add 192.0.2.2/24 dev eth0
	mapfile -d '' paragraphs < <(awk -v RS= '{ printf "%s%c", $0, 0 }' "$tests/release/$1")
	((${#paragraphs[@]} > 10))
	for paragraph in "${paragraphs[@]}"; do
		(run_paragraph "$paragraph")
	done
}

test_the_command_lines_of_0_1_0() { follow commands-0.1.0 --kinds cqe-error; }
test_long_the_command_lines_of_0_1_0() { follow commands-0.1.0; }
