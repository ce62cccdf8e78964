# Plain `make` on a machine that lacks something.
# shellcheck disable=SC2154 # tests/shell-test sets $tests

# stops_make PACKAGES: before CMake has run, and with no word from the compiler.
stops_make() {
	expect_status 2 env -u MAKEFLAGS make -C "$tests/.." BUILD="$PWD/build"
	expect_match err "apt-get install $1\$"
	! grep -i 'error:' out err || fail "the compiler spoke"
	[[ ! -e build ]]
}

test_nothing_is_said_when_nothing_is_missing() {
	expect_output '' "$tests/../scripts/check-prerequisites"
}

test_missing_headers_are_named_with_their_packages() {
	mkdir include
	ln -s /usr/include/* include
	rm include/{jansson.h,isa-l}
	export CFLAGS
	CFLAGS="-nostdinc -isystem $(cc -print-file-name=include) -isystem $PWD/include"
	CFLAGS+=" -isystem $PWD/include/$(cc -print-multiarch)"
	stops_make 'libjansson-dev libisal-dev'
	expect_match err '^  <jansson.h> or libjansson$'
	expect_match err 'dnf install jansson-devel isa-l-devel$'
}

# The linker takes a text file for a script, and this one leads to no library.
test_missing_library_is_named_with_its_package() {
	echo 'INPUT(libabsent.so)' >librdmacm.so
	LDFLAGS=-L$PWD stops_make librdmacm-dev
}

test_missing_compiler_is_named_with_its_packages() {
	CC=absent-cc stops_make 'gcc libc6-dev'
}
