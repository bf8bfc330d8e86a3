package shop;

/**
 * Takes and frees blocks under 30 Java frames. The arguments are the JNI library and the number of
 * pairs in a step. It prints a line before each step, and waits for a newline.
 */
public class Pairs {
    /** With main and the native method, they make 30. */
    static final int NESTED_CALLS = 28;

    static native void pairs(int count);

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        for (int call = 0; call < 20_000; call++) nested(NESTED_CALLS, 0);
        while (true) {
            System.out.println("ready");
            if (System.in.read() < 0) break;
            nested(NESTED_CALLS, Integer.parseInt(arguments[1]));
        }
    }

    static void nested(int depth, int count) {
        if (depth > 1) nested(depth - 1, count);
        else pairs(count);
    }
}
