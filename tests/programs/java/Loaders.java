package shop;

import java.io.InputStream;
import java.nio.charset.StandardCharsets;

/**
 * Loads, runs and unloads classes of one shape and many names, so that their methods and compiled
 * code take each other's addresses. Half of the names come again, and the others never do. Class
 * PluginN takes blocks of 1000 + N % 37 bytes.
 *
 * The arguments are the JNI library and the seconds of one step. After each step it prints how many
 * classes it has loaded and how many were unloaded, and waits for a newline.
 */
public class Loaders {
    static final int NAMES = 37;
    static final int CALLS = 30;
    /** The last classes of each step stay loaded, and so can be named at leisure. */
    static final int KEPT_A_STEP = 10;
    static final java.util.List<Class<?>> KEPT = new java.util.ArrayList<>();

    /** Takes a block and frees it. */
    public static native void borrow(int bytes);

    public static class Plugin999999 implements java.util.function.IntConsumer {
        @Override public void accept(int bytes) { work(bytes); }

        static void work(int bytes) { borrow(bytes); }
    }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] code) { return defineClass(null, code, 0, code.length); }
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        String template;
        try (InputStream in = Loaders.class.getResourceAsStream("Loaders$Plugin999999.class")) {
            template = new String(in.readAllBytes(), StandardCharsets.ISO_8859_1);
        }
        var classes = java.lang.management.ManagementFactory.getClassLoadingMXBean();
        for (int loaded = 0; ; ) {
            System.out.println(loaded + " " + classes.getUnloadedClassCount());
            if (System.in.read() < 0) Runtime.getRuntime().halt(0);
            long end = System.nanoTime() + Long.parseLong(arguments[1]) * 1_000_000_000L;
            for (int least = loaded + 2 * NAMES; System.nanoTime() < end || loaded < least; ) {
                run(template, loaded % 2 == 0 ? loaded % NAMES : loaded % 1_000_000);
                loaded++;
                if (loaded % 10 == 0) System.gc();
            }
            for (int left = KEPT_A_STEP; left > 0; left--) KEPT.add(run(template, loaded++ % 1_000_000));
        }
    }

    static Class<?> run(String template, int number) throws Exception {
        String renamed = template.replace("Plugin999999", "Plugin" + Integer.toString(1_000_000 + number).substring(1));
        Class<?> plugin = new Loader().define(renamed.getBytes(StandardCharsets.ISO_8859_1));
        var instance = (java.util.function.IntConsumer) plugin.getConstructor().newInstance();
        for (int call = 0; call < CALLS; call++) instance.accept(1000 + number % NAMES);
        return plugin;
    }
}
