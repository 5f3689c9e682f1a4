/* Prints what each number means, from -1 to the argument. */
#include <check.h>

int main(int count, char **words) {
    CHECK(count == 2);
    for (int number = -1; number <= atoi(words[1]); number++) puts(pshm_strerror(number));
    return 0;
}
