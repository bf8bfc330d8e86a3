import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.zip.Deflater;
import java.util.zip.Inflater;

/** The Java services of the verdict scoreboard; cases.c explains the arguments. */
public class Cases {
    static final List<Object> KEPT = new ArrayList<>();
    static final ArrayDeque<ByteBuffer> POOL = new ArrayDeque<>();
    static final Map<Integer, byte[]> CACHE = new LinkedHashMap<>();
    static volatile Object reply;
    static Random random;

    static void serveRequest() {
        for (int i = 0; i < 16; i++) reply = new byte[random.nextInt(16_000)];
    }

    static void garbageBuffers() {
        reply = ByteBuffer.allocateDirect(24_000);
    }

    /** Nobody calls end(), so each stream stays until a collection. */
    static void garbageDeflaters(int step) {
        if (step % 10 == 0) reply = new Deflater();
    }

    static void heapCache(int step) {
        CACHE.put(step, new byte[10_000]);
        CACHE.remove(step - 1500);
    }

    static void bufferPool() {
        int inUse = 0;
        for (int i = 0; i < 8; i++) inUse += random.nextInt(64);
        while (POOL.size() < inUse) POOL.add(ByteBuffer.allocateDirect(64_000));
    }

    static void directBuffers() {
        for (int i = 0; i < 4; i++) KEPT.add(ByteBuffer.allocateDirect(4096)); // culprit: directBuffers
    }

    static void largeBuffers(int step) {
        if (step % 50 == 0) KEPT.add(ByteBuffer.allocateDirect(1 << 20)); // culprit: largeBuffers
    }

    static void deflaters(int step) {
        if (step % 2 != 0) return;
        Deflater deflater = new Deflater(); // culprit: deflaters
        if (step % 20 == 0) KEPT.add(deflater);
        else deflater.end();
    }

    static void inflaters() {
        for (int i = 0; i < 8; i++) new Inflater().end();
        for (int i = 0; i < 3; i++) KEPT.add(new Inflater()); // culprit: inflaters
    }

    static void heapObjects() {
        KEPT.add(new byte[20_000]);
    }

    public static void main(String[] arguments) throws Exception {
        int attachedAt = Integer.parseInt(arguments[1]);
        random = new Random(attachedAt);
        long due = 0;
        for (int step = 0; ; step++) {
            if (step == attachedAt) {
                System.out.println("ready");
                if (System.in.read() < 0) return;
                due = System.currentTimeMillis();
            }
            if (step >= attachedAt) Thread.sleep(Math.max(0, (due += 20) - System.currentTimeMillis()));
            serveRequest();
            switch (arguments[0]) {
                case "garbageBuffers": garbageBuffers(); break;
                case "garbageDeflaters": garbageDeflaters(step); break;
                case "heapCache": heapCache(step); break;
                case "bufferPool": bufferPool(); break;
                case "directBuffers": directBuffers(); break;
                case "largeBuffers": largeBuffers(step); break;
                case "deflaters": deflaters(step); break;
                case "inflaters": inflaters(); break;
                case "heapObjects": heapObjects(); break;
                default: throw new IllegalArgumentException(arguments[0]);
            }
        }
    }
}
