package shop;

import java.nio.ByteBuffer;
import java.util.*;
import java.util.zip.Inflater;

/**
 * A service that keeps a direct buffer and an Inflater now and then, among others that it lets go.
 * It prints a line when it is warm, and serves until its stdin is closed.
 */
public class Gateway {
    static final List<Object> kept = new ArrayList<>();

    public static void main(String[] arguments) throws Exception {
        Thread server = new Thread(Gateway::serve);
        server.setDaemon(true);
        server.start();
        System.out.println("serving");
        while (System.in.read() >= 0) {}
    }

    static void serve() {
        // By the clock, so that a busy machine leaks as fast as an idle one.
        long began = System.nanoTime();
        for (long request = 0; ; request++) {
            java.util.concurrent.locks.LockSupport.parkNanos(began + request * 1_000_000 - System.nanoTime());
            handle(request);
        }
    }

    static void handle(long request) {
        unpack();
        rememberBody();
        if (request % 4 == 0) rememberDecoder();
    }

    static void unpack() {
        new Inflater().end();
    }

    static void rememberBody() {
        kept.add(ByteBuffer.allocateDirect(2500));
    }

    static void rememberDecoder() {
        kept.add(new Inflater());
    }
}
