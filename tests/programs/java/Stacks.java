package shop;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.function.IntConsumer;

/**
 * Keeps memory from many kinds of frame, and takes its own stack on the same line each time. The
 * argument is the JNI library. After each of its two steps it prints "BYTES FRAME FRAME;..." for
 * each stack, and waits for a newline.
 */
public class Stacks {
    /** Enough calls for both compilers at their default thresholds. */
    static final int WARMING_CALLS = 20_000;
    static final StackWalker WALKER = StackWalker.getInstance(StackWalker.Option.SHOW_REFLECT_FRAMES);
    static final Map<String, Long> truth = new TreeMap<>();
    static final List<Object> kept = new ArrayList<>();
    static final MethodHandle HANDLE;
    static final Method REFLECTED;
    static Shape shape = new Shape();
    static boolean loadsSubclass;
    static int sides;

    static {
        try {
            MethodType type = MethodType.methodType(void.class, int.class);
            HANDLE = MethodHandles.lookup().findStatic(Stacks.class, "leaf", type);
            REFLECTED = Stacks.class.getDeclaredMethod("leaf", int.class);
        } catch (ReflectiveOperationException error) {
            throw new AssertionError(error);
        }
    }

    static class Shape {
        int sides() { return 0; }
    }

    static class Square extends Shape {
        @Override int sides() { return 4; }
    }

    static native void malloc(int bytes);
    static native void mmap(int bytes);
    /** Calls `calledBack` from C. */
    static native void callBack(int bytes);

    public static void main(String[] arguments) throws Throwable {
        System.load(arguments[0]);
        checkpoint();
        everyPath(4096);
        warm();
        everyPath(1 << 16);
        loadsSubclass = true;
        assumesOneShape(1 << 20);
        Thread thread = new Thread(() -> leaf(1 << 16));
        thread.start();
        thread.join();
        checkpoint();
        Runtime.getRuntime().halt(0);
    }

    static void checkpoint() throws Exception {
        StringBuilder line = new StringBuilder();
        truth.forEach((stack, bytes) -> line.append(bytes).append(stack).append(';'));
        System.out.println(line);
        System.in.read();
    }

    /** The same stacks are interpreted, then compiled by C1, then by C2. */
    static void warm() throws Throwable {
        for (int call = 0; call < WARMING_CALLS; call++) {
            everyPath(call % 250 == 0 ? 4096 : 0);
        }
    }

    static void everyPath(int bytes) throws Throwable {
        outer(bytes);
        recursive(3, bytes);
        locked(bytes);
        IntConsumer lambda = size -> leaf(size);
        lambda.accept(bytes);
        HANDLE.invokeExact(bytes);
        assumesOneShape(bytes);
        if (bytes != 0) {
            REFLECTED.invoke(null, bytes);
            mmap(noted(bytes));
            kept.add(ByteBuffer.allocateDirect(noted(bytes)));
        }
    }

    static void outer(int bytes) {
        middle(bytes);
    }

    static void middle(int bytes) {
        leaf(bytes);
        leaf(2 * bytes);
    }

    static void recursive(int depth, int bytes) {
        if (depth == 0) leaf(bytes);
        else recursive(depth - 1, bytes);
    }

    static synchronized void locked(int bytes) {
        leaf(bytes);
    }

    /** Compiled while Shape has no subclass, so loading one deoptimises it in the middle of the call. */
    static void assumesOneShape(int bytes) {
        sides += shape.sides();
        throughC(bytes);
    }

    static void throughC(int bytes) {
        callBack(bytes);
    }

    static void calledBack(int bytes) throws Exception {
        if (loadsSubclass) Class.forName("shop.Stacks$Square");
        leaf(bytes);
    }

    static void leaf(int bytes) {
        if (bytes != 0) malloc(noted(bytes));
    }

    static int noted(int bytes) {
        StringBuilder stack = new StringBuilder();
        WALKER.forEach(frame -> {
            if (frame.getMethodName().equals("noted")) return;
            stack.append(' ').append(frame.getClassName()).append('.').append(frame.getMethodName());
            stack.append('@').append(frame.getFileName()).append(':').append(Math.max(0, frame.getLineNumber()));
        });
        truth.merge(stack.toString(), (long) bytes, Long::sum);
        return bytes;
    }
}
