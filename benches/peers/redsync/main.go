// Drives redsync for the harness. The protocol is in peers/README.md.
package main

import (
	"bufio"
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

// lock is a redsync mutex, or no lock at all when that is nil.
type lock struct{ mutex *redsync.Mutex }

var clients = map[string]*redsync.Redsync{}

func newLock(o order, name string) lock {
	if o["kind"] == "none" {
		return lock{}
	}
	if clients[o["urls"]] == nil {
		var pools []redis.Pool
		for _, url := range strings.Split(o["urls"], ",") {
			pools = append(pools, goredis.NewPool(goredislib.NewClient(must(goredislib.ParseURL(url)))))
		}
		clients[o["urls"]] = redsync.New(pools...)
	}
	return lock{clients[o["urls"]].NewMutex(name, redsync.WithExpiry(30*time.Second), redsync.WithTries(math.MaxInt))}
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
		case "release":
			close(release)
			release = make(chan struct{})
		default:
			log.Fatal("unknown order: ", input.Text())
		}
	}
}
