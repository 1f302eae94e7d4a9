package main

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"
)

type round struct {
	tasks       []*task
	work, pause time.Duration
}

type task struct {
	lock                       lock
	name                       string
	slot                       *slot
	measured, cycles, overlaps int
	waits                      [640]uint32
}

func prepare(o order, board []slot) round {
	r := round{
		work:  time.Duration(o.number("work_us")) * time.Microsecond,
		pause: time.Duration(o.number("pause_us")) * time.Microsecond,
	}
	for i := range o.number("tasks") {
		index := o.number("slot") + i*o.number("own")
		name := fmt.Sprint(o["name"], ":", index)
		r.tasks = append(r.tasks, &task{lock: newLock(o, name), name: name, slot: &board[index]})
	}
	return r
}

// run runs the round and returns the reply.
func (r round) run(o order) string {
	from, until := time.UnixMicro(o.number("from")), time.UnixMicro(o.number("until"))
	var group sync.WaitGroup
	for _, t := range r.tasks {
		group.Go(func() {
			for time.Now().Before(until) {
				if o["fresh"] == "1" {
					t.lock = newLock(o, fmt.Sprint(t.name, ":", t.cycles))
				}
				t.cycle(r.work, from, until)
				time.Sleep(r.pause)
			}
		})
	}
	group.Wait()

	var sum task
	for _, t := range r.tasks {
		sum.measured += t.measured
		sum.cycles += t.cycles
		sum.overlaps += t.overlaps
		for bucket, count := range t.waits {
			sum.waits[bucket] += count
		}
	}
	var waits []string
	for bucket, count := range sum.waits {
		if count > 0 {
			waits = append(waits, fmt.Sprint(bucket, ":", count))
		}
	}
	return fmt.Sprintf("done measured=%d cycles=%d writes=%d overlaps=%d jit_ms=0 waits=%s",
		sum.measured, sum.cycles, sum.cycles, sum.overlaps, strings.Join(waits, ","))
}

func (t *task) cycle(work time.Duration, from, until time.Time) {
	asked := time.Now()
	t.lock.acquire()
	granted := time.Now()
	if t.slot.visit(work) {
		t.overlaps++
	}
	t.lock.release()
	t.cycles++
	if ended := time.Now(); ended.After(from) && ended.Before(until) {
		t.measured++
	}
	if granted.After(from) {
		t.waits[int(16*math.Log2(float64(max(1, granted.Sub(asked)))))]++
	}
}
