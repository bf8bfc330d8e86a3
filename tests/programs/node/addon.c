// A Node addon whose one function, `pair`, allocates a block and frees it.
#include "../subject.h"

// Node-API is a stable interface of opaque pointers, so its headers are not needed.
int napi_create_function(void *env, const char *name, size_t length,
                         void *(*callback)(void *, void *), void *data, void **result);
int napi_set_named_property(void *env, void *object, const char *name, void *value);

static void *pair(void *env, void *call) {
    free(keep(malloc(600)));
    return NULL;
}

void *napi_register_module_v1(void *env, void *exports) {
    void *function;
    CHECK(napi_create_function(env, "pair", 4, pair, NULL, &function) == 0);
    CHECK(napi_set_named_property(env, exports, "pair", function) == 0);
    return exports;
}
