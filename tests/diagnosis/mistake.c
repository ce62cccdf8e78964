/* `mistake NAME` opens the fixture, makes the mistake of that name, and tidies up if it can. */
#include <stdio.h>
#include <string.h>

#include "fixture.h"

int main(int argc, char **argv)
{
	const struct mistake *lists[] = { failures, hangs, misuses };
	static struct fixture fixture;

	REQUIRE(argc == 2);
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
		for (const struct mistake *mistake = lists[i]; mistake->name; mistake++) {
			if (strcmp(mistake->name, argv[1]) != 0)
				continue;
			fixture_open(&fixture);
			printf("a=%u b=%u cq=%u\n", fixture.a.qp->qp_num, fixture.b.qp->qp_num,
			       fixture.a.cq->handle);
			mistake->make(&fixture);
			fixture_close(&fixture);
			return 0;
		}
	}
	give_up(__FILE__, __LINE__, "there is such a mistake");
}
