import java.io.*;
import java.lang.management.*;
import java.lang.reflect.Array;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.zip.Deflater;
import javax.tools.ToolProvider;

/**
 * Each argument is a step: actions such as "classes=100" joined by commas. After a step it prints its
 * pid and the bytes its main thread has allocated, then waits for a newline. It builds on JDK 8.
 */
public class Subject {
    static final int MIB = 1 << 20;
    static final List<Object> kept = new ArrayList<>();
    static final List<Object> loaded = new ArrayList<>();
    static volatile Object sink;

    public static class Payload {
        public static int twice(int number) { return 2 * number; }
    }

    static class Point { long x, y; }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] code) { return defineClass(null, code, 0, code.length); }
    }

    static native void keepNative(int mebibytes);

    public static void main(String[] steps) throws Exception {
        String pid = new File("/proc/self").getCanonicalFile().getName();
        com.sun.management.ThreadMXBean threads =
                (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
        for (String step : steps) {
            for (String action : step.split(",")) {
                String[] parts = action.split("=");
                act(parts[0], parts.length > 1 ? parts[1] : "0");
            }
            System.out.println(pid + " " + threads.getThreadAllocatedBytes(Thread.currentThread().getId()));
            if (System.in.read() < 0) break;
        }
        // An orderly exit would change the figures that the last step left.
        Runtime.getRuntime().halt(0);
    }

    static void act(String verb, String argument) throws Exception {
        int count = argument.startsWith("/") ? 0 : Integer.parseInt(argument);
        switch (verb) {
            case "load": System.load(argument); break;
            case "javac": compile(new File(argument)); break;
            case "idle": break;
            case "classes": loadClasses(count); break;
            case "unload": loaded.clear(); System.gc(); System.gc(); break;
            case "threads": for (int i = 0; i < count; i++) parkThread(); break;
            case "direct": for (int i = 0; i < count; i++) kept.add(ByteBuffer.allocateDirect(MIB)); break;
            case "deflaters": for (int i = 0; i < count; i++) kept.add(new Deflater()); break;
            case "heap": for (int i = 0; i < count * 16; i++) kept.add(new byte[MIB / 16]); break;
            case "native": keepNative(count); break;
            case "garbage": makeGarbage(count); break;
            case "drop": for (int i = 0; i < count * 16; i++) kept.remove(kept.size() - 1); break;
            case "young": collectYoung(); break;
            case "storm": storm(count); break;
            default: throw new IllegalArgumentException(verb);
        }
    }

    /** Each class has a loader and an array class of its own. */
    static void loadClasses(int count) throws Exception {
        ByteArrayOutputStream code = new ByteArrayOutputStream();
        try (InputStream in = Subject.class.getResourceAsStream("Subject$Payload.class")) {
            for (int next; (next = in.read()) >= 0; ) code.write(next);
        }
        for (int i = 0; i < count; i++) {
            loaded.add(Array.newInstance(new Loader().define(code.toByteArray()), 0));
        }
    }

    static void compile(File directory) {
        File[] sources = directory.listFiles((parent, name) -> name.endsWith(".java"));
        String[] paths = Arrays.stream(sources).map(File::getPath).toArray(String[]::new);
        if (ToolProvider.getSystemJavaCompiler().run(null, null, null, paths) != 0) {
            throw new AssertionError("javac failed");
        }
    }

    static void parkThread() throws InterruptedException {
        CountDownLatch running = new CountDownLatch(1);
        new Thread() {
            @Override public void run() {
                running.countDown();
                while (true) LockSupport.park();
            }
        }.start();
        running.await();
    }

    /** The first half is Points, the second arrays of 100 longs, and then come a few arrays of 4 MiB. */
    static void makeGarbage(int mebibytes) {
        for (long i = 0; i < (long) mebibytes * MIB / 2 / 32; i++) sink = new Point();
        for (long i = 0; i < (long) mebibytes * MIB / 2 / 816; i++) sink = new long[100];
        for (int i = 0; i < mebibytes / 256; i++) sink = new int[MIB];
    }

    static void collectYoung() {
        for (long before = collections(); collections() == before; ) sink = new byte[4096];
    }

    static long collections() {
        long sum = 0;
        for (GarbageCollectorMXBean each : ManagementFactory.getGarbageCollectorMXBeans()) {
            sum += each.getCollectionCount();
        }
        return sum;
    }

    /** Collections, exceptions, stack overflows, compilation, unloading and new threads, all at once. */
    static void storm(int seconds) throws Exception {
        AtomicLong caught = new AtomicLong();
        for (long end = System.nanoTime() + seconds * 1_000_000_000L; System.nanoTime() < end; ) {
            FutureTask<Void> faults = new FutureTask<>(() -> provoke(caught), null);
            new Thread(null, faults, "faults", 256 << 10).start();
            loadClasses(200);
            makeGarbage(32);
            sink = ByteBuffer.allocateDirect(MIB);
            new Deflater().end();
            faults.get();
            act("unload", "0");
            if (caught.getAndSet(0) != 2001) throw new AssertionError("an exception went missing");
        }
    }

    static void provoke(AtomicLong caught) {
        for (int i = 0; i < 2000; i++) {
            Object[] none = i % 2 == 0 ? null : new Object[0];
            try { sink = none[0]; } catch (RuntimeException expected) { caught.incrementAndGet(); }
        }
        try { recurse(); } catch (StackOverflowError expected) { caught.incrementAndGet(); }
    }

    static int recurse() {
        sink = new long[4];
        return recurse() + 1;
    }
}
