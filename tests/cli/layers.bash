# The include-direction check notices what it is there for.
# shellcheck disable=SC2154 # tests/shell-test sets $tests

# includes FILE HEADER...
includes() {
	mkdir -p "src/${1%/*}"
	printf '#include %s\n' "${@:2}" >"src/$1"
}

test_only_includes_that_point_down_pass() {
	includes runtime/function.c '"driver/qp.h"' '"nic/nic.h"' '<stdio.h>'
	includes nic/rc.c '"hw/wqe.h"' '"link/link.h"' '"nic/rc.h"'
	expect_output '' "$tests/../scripts/check-includes" src

	includes driver/qp.c '"nic/rc.h"'
	includes hw/wqe.h '<driver/qp.h>'
	includes nic/ud.c '"../driver/qp.h"'
	includes runtime/other.c '"driver/qp.h"' '"nic/nic.h"'
	includes nic/fault/tag.c '"nic/qp.h"' '"diag/explain.h"' '"diag/stats.h"'
	expect_status 1 "$tests/../scripts/check-includes" src
	expect_text err 'src/driver/qp.c: driver may not include nic/rc.h
src/hw/wqe.h: hw may not include driver/qp.h
src/nic/fault/tag.c: nic may not include diag/stats.h
src/nic/ud.c: nic may not include ../driver/qp.h
src/runtime/other.c: only runtime/function.c may include both driver and nic'
}
