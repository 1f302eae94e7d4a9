import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisException;
import org.redisson.config.Config;

/** Drives Redisson for the harness. The protocol is in peers/README.md. */
public final class Driver {
    private static final Map<String, RedissonClient> CLIENTS = new HashMap<>();

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var board = new Board(Path.of(args[0]));
        var input = new BufferedReader(new InputStreamReader(System.in));
        var release = new CompletableFuture<Void>();
        Round round = null;
        for (String line; (line = input.readLine()) != null; ) {
            Order order = Order.parse(line);
            switch (order.verb()) {
                case "prepare" -> {
                    round = new Round(order, board);
                    System.out.println("ready");
                }
                case "go" -> System.out.println(round.go(order));
                case "take" -> take(locks(order, order.text("name")).write(), release);
                case "keep" -> {
                    RLock lock = client(order).getLock(order.text("name"));
                    new Thread(() -> keep(lock, order.number("lease_ms") / 3)).start();
                }
                case "release" -> {
                    release.complete(null);
                    release = new CompletableFuture<>();
                }
                default -> throw new IllegalArgumentException("unknown order: " + line);
            }
        }
        System.exit(0);
    }

    static Round.Locks locks(Order order, String name) {
        RedissonClient client = client(order);
        return switch (order.text("kind")) {
            case "none" -> exclusive(null);
            case "mutex", "redisson" -> exclusive(client.getLock(name));
            case "fenced" -> exclusive(client.getFencedLock(name));
            case "rate" -> exclusive(new Limiter(client.getRateLimiter(name), order.number("rate")));
            case "fair" -> exclusive(client.getFairLock(name));
            case "multi" -> exclusive(client.getMultiLock(LongStream.range(0, order.number("members"))
                    .mapToObj(member -> client.getLock(name + ":" + member))
                    .toArray(RLock[]::new)));
            case "read-write" -> {
                var lock = client.getReadWriteLock(name);
                yield new Round.Locks(lock.readLock(), lock.writeLock());
            }
            default -> throw new IllegalArgumentException("unknown kind: " + order.text("kind"));
        };
    }

    private static Round.Locks exclusive(Lock lock) {
        return new Round.Locks(lock, lock);
    }

    private static RedissonClient client(Order order) {
        return CLIENTS.computeIfAbsent(order.text("urls"), url -> Redisson.create(configure(order, url)));
    }

    private static Config configure(Order order, String url) {
        var config = new Config();
        if (order.text("lease_ms") != null) {
            config.setLockWatchdogTimeout(order.number("lease_ms"));
        }
        String[] parts = url.split("[/,]+");
        switch (parts[0]) {
            case "redis+cluster:" -> config.useClusterServers().addNodeAddress("redis://" + parts[1]);
            case "redis+replica:" -> config.useMasterSlaveServers()
                    .setMasterAddress("redis://" + parts[1])
                    .addSlaveAddress("redis://" + parts[2]);
            case "redis+sentinel:" -> {
                var servers = config.useSentinelServers().setMasterName(parts[parts.length - 1]);
                for (int i = 1; i < parts.length - 1; i++) {
                    servers.addSentinelAddress("redis://" + parts[i]);
                }
            }
            // Each waiter for a fair lock has a channel, and the defaults allow a client only 250.
            default -> config.useSingleServer().setAddress(url).setSubscriptionsPerConnection(50);
        }
        return config;
    }

    /** The watchdog renews, but tells nobody of a loss, so the holder asks as often. */
    private static void keep(RLock lock, long intervalMillis) {
        boolean hasIt = false;
        while (true) {
            try {
                if (!hasIt) {
                    lock.lock();
                    hasIt = true;
                    report("got", lock);
                } else if (lock.isHeldByCurrentThread()) {
                    report("held", lock);
                } else {
                    report("lost", lock);
                    return;
                }
            } catch (RedisException | IllegalStateException outage) {
                // It tries again. A holder goes on until its lease ends.
            }
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(hasIt ? intervalMillis : 100));
        }
    }

    private static void report(String news, RLock lock) {
        System.out.println(news + " " + lock.getName() + " " + System.currentTimeMillis() * 1000);
    }

    private static void take(Lock lock, CompletableFuture<Void> release) {
        new Thread(() -> {
            lock.lock();
            System.out.println("got");
            release.join();
            lock.unlock();
        }).start();
    }
}
