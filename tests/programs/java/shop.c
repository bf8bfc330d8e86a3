// The native methods of the subjects in package shop.
#include <jni.h>
#include <stdlib.h>
#include <sys/mman.h>

static void *volatile last;

void Java_shop_Stacks_malloc(JNIEnv *env, jclass class, jint bytes) { last = malloc(bytes); }

void Java_shop_Stacks_mmap(JNIEnv *env, jclass class, jint bytes) {
    last = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void Java_shop_Stacks_callBack(JNIEnv *env, jclass class, jint bytes) {
    static jmethodID method;
    if (!method) method = (*env)->GetStaticMethodID(env, class, "calledBack", "(I)V");
    (*env)->CallStaticVoidMethod(env, class, method, bytes);
    // Keeps this frame on the stack during the call.
    last = NULL;
}

void Java_shop_Loaders_borrow(JNIEnv *env, jclass class, jint bytes) { free(last = malloc(bytes)); }

void Java_shop_Pairs_pairs(JNIEnv *env, jclass class, jint count) {
    for (int i = 0; i < count; i++) free(last = malloc(64));
}
