import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.zip.Deflater;

/**
 * Holds native memory in three ways: direct buffers, Deflaters, and the holes that ended Deflaters
 * leave between the others. Before and after, it prints the count and the bytes of direct buffers
 * as the JVM has them, and waits for a newline. It builds on JDK 8.
 */
public class Buffers {
    static final List<Object> kept = new ArrayList<>();

    public static void main(String[] arguments) throws Exception {
        checkpoint();
        // So that the counters are moved, and their references left stale by a collector that does that.
        System.gc();
        for (int i = 0; i < 300; i++) kept.add(ByteBuffer.allocateDirect(100_000 + i));
        List<Deflater> ended = new ArrayList<>();
        for (int i = 0; i < 100; i++) {
            ended.add(new Deflater());
            kept.add(new Deflater());
        }
        ended.forEach(Deflater::end);
        checkpoint();
    }

    static void checkpoint() throws Exception {
        for (BufferPoolMXBean pool : ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class)) {
            if (pool.getName().equals("direct")) System.out.println(pool.getCount() + " " + pool.getMemoryUsed());
        }
        if (System.in.read() < 0) Runtime.getRuntime().halt(0);
    }
}
