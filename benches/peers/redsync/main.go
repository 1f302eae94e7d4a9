// Drives redsync for the harness. The protocol is in peers/README.md.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	goredislib "github.com/redis/go-redis/v9"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// order holds the fields of one line from the harness.
type order map[string]string

func (o order) number(key string) int64 {
	return must(strconv.ParseInt(o[key], 10, 64))
}

func (o order) lease() time.Duration {
	if o["lease_ms"] == "" {
		return 30 * time.Second
	}
	return time.Duration(o.number("lease_ms")) * time.Millisecond
}

// lock is a redsync mutex, or no lock at all when that is nil.
type lock struct{ mutex *redsync.Mutex }

var clients = map[string]*redsync.Redsync{}

func newLock(o order, name string) lock {
	if o["kind"] == "none" {
		return lock{}
	}
	if clients[o["urls"]] == nil {
		clients[o["urls"]] = redsync.New(connect(o["urls"])...)
	}
	return lock{clients[o["urls"]].NewMutex(name, redsync.WithExpiry(o.lease()), redsync.WithTries(math.MaxInt))}
}

func connect(urls string) []redis.Pool {
	if rest, found := strings.CutPrefix(urls, "redis+sentinel://"); found {
		sentinels, service, _ := strings.Cut(rest, "/")
		options := goredislib.FailoverOptions{MasterName: service, SentinelAddrs: strings.Split(sentinels, ",")}
		return []redis.Pool{goredis.NewPool(goredislib.NewFailoverClient(&options))}
	}
	var pools []redis.Pool
	for _, url := range strings.Split(urls, ",") {
		pools = append(pools, goredis.NewPool(goredislib.NewClient(must(goredislib.ParseURL(url)))))
	}
	return pools
}

func (l lock) keep(name string, interval time.Duration) {
	report := func(news string) { fmt.Println(news, name, time.Now().UnixMicro()) }
	for l.mutex.Lock() != nil {
		time.Sleep(100 * time.Millisecond)
	}
	report("got")
	for {
		time.Sleep(interval)
		var outage *redsync.RedisError
		if isHeld, err := l.mutex.Extend(); isHeld {
			report("held")
		} else if !errors.As(err, &outage) {
			report("lost")
			return
		}
	}
}

func (l lock) acquire() {
	if l.mutex == nil {
		return
	}
	if err := l.mutex.Lock(); err != nil {
		log.Fatal(err)
	}
}

func (l lock) release() {
	if l.mutex != nil && !must(l.mutex.Unlock()) {
		log.Fatal("the lock was not held")
	}
}

func main() {
	board := openBoard(os.Args[1])
	release := make(chan struct{})
	var next round
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		o := order{}
		for _, word := range words[1:] {
			key, value, _ := strings.Cut(word, "=")
			o[key] = value
		}
		switch words[0] {
		case "prepare":
			next = prepare(o, board)
			fmt.Println("ready")
		case "go":
			fmt.Println(next.run(o))
		case "take":
			go func(l lock, release chan struct{}) {
				l.acquire()
				fmt.Println("got")
				<-release
				l.release()
			}(newLock(o, o["name"]), release)
		case "keep":
			go newLock(o, o["name"]).keep(o["name"], o.lease()/3)
		case "release":
			close(release)
			release = make(chan struct{})
		default:
			log.Fatal("unknown order: ", input.Text())
		}
	}
}
