/* A program's own options for ASan, which hide the library's. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);

__attribute__((no_sanitize("address"))) const char *__asan_default_options(void)
{
	return "detect_stack_use_after_return=0";
}
