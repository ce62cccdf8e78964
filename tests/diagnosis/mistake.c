/* `mistake NAME` sets the scene, makes the mistake of that name, and tidies up if it can. */
#include <stdio.h>
#include <string.h>

#include "scene.h"

int main(int argc, char **argv)
{
	const struct mistake *lists[] = { failures, hangs, misuses };
	static struct scene scene;

	REQUIRE(argc == 2);
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
		for (const struct mistake *mistake = lists[i]; mistake->name; mistake++) {
			if (strcmp(mistake->name, argv[1]) != 0)
				continue;
			scene_open(&scene);
			printf("a=%u b=%u cq=%u\n", scene.a.qp->qp_num, scene.b.qp->qp_num,
			       scene.a.cq->handle);
			mistake->make(&scene);
			scene_close(&scene);
			return 0;
		}
	}
	give_up(__FILE__, __LINE__, "there is such a mistake");
}
