package main

import (
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

const writer = 1 << 32

// slot is memory shared with the other drivers, in which the holders of one name notice each other.
type slot struct {
	inside, counter atomic.Int64
	_               [48]byte
}

func openBoard(path string) []slot {
	file := must(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	size := int(must(file.Stat()).Size())
	memory := must(syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED))
	return unsafe.Slice((*slot)(unsafe.Pointer(&memory[0])), size/int(unsafe.Sizeof(slot{})))
}

// visit does a holder's work, and reports whether another holder was inside.
func (s *slot) visit(work time.Duration) bool {
	overlap := s.inside.Add(writer) != writer
	count := s.counter.Load()
	if work == 0 {
		runtime.Gosched()
	} else {
		time.Sleep(work)
	}
	s.counter.Store(count + 1)
	s.inside.Add(-writer)
	return overlap
}
