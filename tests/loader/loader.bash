# The ways in which a program comes to call us.
# shellcheck disable=SC2154 # tests/shell-test sets $run

library=$TEST_BUILD/lib/libshadownic.so

real_library() {
	ldconfig -p | awk -v name="$1" '$1 == name { print $NF; exit }'
}

# As NAME@@VERSION, or NAME alone.
exports_of() {
	nm --dynamic --defined-only "$@" | awk 'NF == 3 && $2 != "A" { print $3 }' | sort -u
}

expect_all_exports_of() {
	exports_of "$@" | grep @@ | grep -v PRIVATE >theirs
	expect_match theirs '^ibv_open_device@@'
	expect_match theirs '^rdma_connect@@'
	exports_of "$library" >ours
	expect_output '' comm -23 theirs ours
}

test_bare_preload_gives_the_default_device() {
	expect_output shadow0 env LD_PRELOAD="$library" loader_no_plt
}

test_bad_variable_is_named_by_the_library() {
	expect_status 1 env LD_PRELOAD="$library" SHADOWNIC_DEVICES=many loader_no_plt
	expect_match err "^shadownic: SHADOWNIC_DEVICES.*'many'"
	expect_status 1 env LD_PRELOAD="$library" SHADOWNIC_FAULT=device-fetal loader_no_plt
	expect_match err "^shadownic: SHADOWNIC_FAULT.*'device-fetal'"
}

test_dlopen_by_either_name_or_full_path() {
	local file
	for file in libibverbs.so libibverbs.so.1 librdmacm.so.1 "$(real_library libibverbs.so.1)"; do
		expect_output shadow0 shadownic run -- loader_dlopen "$file"
	done
}

test_python_ctypes() {
	expect_output shadow0 "${run[@]}" -- python3 -c '
import ctypes
verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
verbs.ibv_get_device_name.restype = ctypes.c_char_p
print(verbs.ibv_get_device_name(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0])).decode())'
}

test_plugin_is_found_through_runpath_and_origin() {
	[[ -z $TEST_SANITIZER ]] || skip "a sanitizer's own dlopen hook loses the caller's RUNPATH"
	expect_output shadow0 shadownic run -- loader_plugin_host libloader_plugin.so
	expect_output shadow0 shadownic run -- \
		loader_plugin_host "\$ORIGIN/../lib/plugins/libloader_plugin.so"
}

test_program_built_with_asan() {
	[[ $TEST_SANITIZER != *tsan* ]] || skip "the two sanitizers exclude each other"
	expect_output shadow0 shadownic run -- loader_asan
}

test_program_with_rpath() {
	expect_status 0 readelf --dynamic "$TEST_BUILD/bin/loader_rpath"
	expect_match out "\(RPATH\).*$TEST_RDMA_CORE"
	expect_output shadow0 shadownic run -- loader_rpath
}

test_fork_and_exec() {
	need_threads_after_fork
	expect_output $'shadow0\nshadow0\nshadow0' shadownic run -- loader_fork_exec loader_no_plt
}

test_vendor_probes_decline() {
	expect_output '' shadownic run -- loader_vendors
}

test_vendor_probes_of_newer_rdma_core_decline() {
	need_newer_rdma_core
	expect_output '' env LD_LIBRARY_PATH="$TEST_RDMA_CORE/lib" shadownic run -- loader_vendors
}

test_unsupported_verbs_refuse() {
	expect_status 0 shadownic run -- loader_refusals
}

test_undeclared_helpers_are_found_by_dlsym() {
	expect_status 0 shadownic run -- loader_legacy
}

test_names_and_rates_are_the_usual_ones() {
	expect_output "$(loader_names)" shadownic run -- loader_names
	expect_match out 'ibv_wc_status_str 12 transport retry counter exceeded'
}

test_exports_cover_installed_rdma_core() {
	expect_all_exports_of "$(real_library libibverbs.so.1)" "$(real_library librdmacm.so.1)"
}

test_exports_cover_newer_rdma_core() {
	need_newer_rdma_core
	expect_all_exports_of "$TEST_RDMA_CORE"/lib/lib{ibverbs,rdmacm}.so.1
}

test_only_verbs_and_hooks_are_exported() {
	exports_of "$(real_library libc.so.6)" | sed 's/@.*//' | sort -u >libc
	exports_of "$library" | grep -vE '@@(IBVERBS|RDMACM)_' | sort >unversioned
	expect_output "$(printf '%s\n' __asan_default_options ibv_query_gid_type ibv_wr_opcode_str \
		shadownic_{fired,heal,inject})" comm -23 unversioned libc
}

test_library_stands_alone_and_stays_loaded() {
	expect_status 0 readelf --dynamic "$library"
	expect_match out 'SONAME.*\[libshadownic\.so\]'
	expect_match out NODELETE
	expect_status 1 grep -E 'NEEDED.*(ibverbs|rdmacm)' <<<"$(<out)"
}
