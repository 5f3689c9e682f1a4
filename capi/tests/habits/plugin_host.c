/* Loads a plug-in, uses it on a new thread and unloads it, more often than there are keys for thread-locals.
   usage: plugin_host PLUGIN */
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>

int main(int argc, char **argv) {
    for (int round = 0; round < 1200; round++) {
        void *plugin = dlopen(argv[argc - 1], RTLD_NOW), *(*use)(void *);
        pthread_t thread;
        if (!plugin) return 1;
        *(void **)&use = dlsym(plugin, "use_pshm");
        if (pthread_create(&thread, NULL, use, NULL) || pthread_join(thread, NULL) || dlclose(plugin)) return 2;
    }
    return 0;
}
