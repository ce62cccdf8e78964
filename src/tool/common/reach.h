/* Programs that the loader preloads nothing into. */
#pragma once

/* Says so if that command, as execvp() would find it, is one. It may still start others. */
void reach_warn(const char *command);
