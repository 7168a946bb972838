//go:build soak

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// A tally counts what was done, and keeps the longest time that each thing took.
type tally struct {
	mutex   sync.Mutex
	entries map[string]entry
}

type entry struct {
	count   int
	longest time.Duration
}

func (t *tally) add(name string, took time.Duration) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.entries == nil {
		t.entries = make(map[string]entry)
	}
	before := t.entries[name]
	t.entries[name] = entry{before.count + 1, max(before.longest, took)}
}

func (t *tally) has(prefix string) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for name := range t.entries {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

func (t *tally) String() string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t.entries)) {
		e := t.entries[name]
		fmt.Fprintf(&text, "\n%-34s %7d times, at most %v", name, e.count, e.longest.Round(time.Millisecond))
	}
	return text.String()
}
