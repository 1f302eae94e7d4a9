import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.concurrent.locks.LockSupport;

/** Memory shared with the other drivers, in which holders notice each other. */
final class Board {
    private static final int SLOT_BYTES = 64;
    private static final long WRITER = 1L << 32;
    private static final VarHandle WORD =
            MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());

    private final ByteBuffer memory;

    Board(Path path) throws IOException {
        try (var file = FileChannel.open(path, StandardOpenOption.READ, StandardOpenOption.WRITE)) {
            memory = file.map(FileChannel.MapMode.READ_WRITE, 0, file.size());
        }
    }

    /** Does a holder's work. Returns whether a conflicting holder was inside. */
    boolean visit(int slot, boolean write, long workNanos) {
        int inside = slot * SLOT_BYTES;
        int counter = inside + Long.BYTES;
        long weight = write ? WRITER : 1;
        long others = (long) WORD.getAndAdd(memory, inside, weight);
        long count = (long) WORD.getVolatile(memory, counter);
        if (workNanos == 0) {
            Thread.yield();
        } else {
            sleep(workNanos);
        }
        if (write) {
            WORD.setVolatile(memory, counter, count + 1);
        }
        WORD.getAndAdd(memory, inside, -weight);
        return write ? others != 0 : others >= WRITER;
    }

    /** Parks for the whole time, though a permit left by a future can end one park early. */
    static void sleep(long nanos) {
        long end = System.nanoTime() + nanos;
        for (long left = nanos; left > 0; left = end - System.nanoTime()) {
            LockSupport.parkNanos(left);
        }
    }
}
