import java.lang.management.ManagementFactory;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.StringJoiner;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.Lock;
import java.util.function.LongFunction;

/** One round of work, with a thread for each task. */
final class Round {
    /** What a task locks to read and to write; null for no lock. */
    record Locks(Lock read, Lock write) {}

    /** The measured time, on the scale of System.nanoTime. */
    private record Window(long from, long until) {}

    private final CompletableFuture<Window> start = new CompletableFuture<>();
    private final List<Task> tasks = new ArrayList<>();
    private final Board board;
    private final long reads;
    private final long workNanos;
    private final long pauseNanos;

    Round(Order order, Board board) {
        this.board = board;
        reads = order.number("reads");
        workNanos = order.number("work_us") * 1000;
        pauseNanos = order.number("pause_us") * 1000;
        for (int i = 0; i < order.number("tasks"); i++) {
            int slot = (int) (order.number("slot") + i * order.number("own"));
            String name = order.text("name") + ":" + slot;
            Locks own = Driver.locks(order, name);
            boolean fresh = order.number("fresh") == 1;
            var task = new Task(cycle -> fresh ? Driver.locks(order, name + ":" + cycle) : own, slot);
            tasks.add(task);
            task.start();
        }
    }

    /** Runs the round and returns the reply. */
    String go(Order order) throws InterruptedException {
        var compiler = ManagementFactory.getCompilationMXBean();
        long compiledBefore = compiler.getTotalCompilationTime();
        long epoch = System.nanoTime() - ChronoUnit.NANOS.between(Instant.EPOCH, Instant.now());
        start.complete(new Window(epoch + order.number("from") * 1000, epoch + order.number("until") * 1000));

        long measured = 0, cycles = 0, writes = 0, overlaps = 0;
        var waits = new TreeMap<Integer, Long>();
        for (Task task : tasks) {
            task.join();
            measured += task.measured;
            cycles += task.cycles;
            writes += task.writes;
            overlaps += task.overlaps;
            for (int bucket = 0; bucket < task.waits.length; bucket++) {
                if (task.waits[bucket] > 0) {
                    waits.merge(bucket, (long) task.waits[bucket], Long::sum);
                }
            }
        }
        var histogram = new StringJoiner(",");
        waits.forEach((bucket, count) -> histogram.add(bucket + ":" + count));
        return "done measured=" + measured + " cycles=" + cycles + " writes=" + writes + " overlaps=" + overlaps
                + " jit_ms=" + (compiler.getTotalCompilationTime() - compiledBefore) + " waits=" + histogram;
    }

    private final class Task extends Thread {
        private final LongFunction<Locks> locksOfCycle;
        private final int slot;
        private final int[] waits = new int[640];
        private long measured, cycles, writes, overlaps;

        Task(LongFunction<Locks> locksOfCycle, int slot) {
            this.locksOfCycle = locksOfCycle;
            this.slot = slot;
        }

        @Override
        public void run() {
            Window window = start.join();
            while (System.nanoTime() < window.until) {
                cycle(window);
                Board.sleep(pauseNanos);
            }
        }

        private void cycle(Window window) {
            boolean write = ThreadLocalRandom.current().nextInt(100) >= reads;
            Locks locks = locksOfCycle.apply(cycles);
            Lock lock = write ? locks.write : locks.read;
            long asked = System.nanoTime();
            if (lock != null) {
                lock.lock();
            }
            long granted = System.nanoTime();
            overlaps += board.visit(slot, write, workNanos) ? 1 : 0;
            if (lock != null) {
                lock.unlock();
            }
            long ended = System.nanoTime();
            cycles++;
            writes += write ? 1 : 0;
            measured += ended >= window.from && ended < window.until ? 1 : 0;
            if (granted >= window.from) {
                waits[(int) (16 * Math.log(Math.max(1, granted - asked)) / Math.log(2))]++;
            }
        }
    }
}
