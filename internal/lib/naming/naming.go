// Package naming makes the names of generated objects from users' names.
package naming

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxIdentifier is the length in bytes at which PostgreSQL cuts a name.
const MaxIdentifier = 63

// Slug reduces text to lower-case ASCII words joined by underscores, starting
// with a letter. It returns fallback when nothing is left.
func Slug(text, fallback string) string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	if slug := strings.TrimLeft(strings.Join(words, "_"), "0123456789_"); slug != "" {
		return slug
	}
	return fallback
}

// Cut shortens name to at most limit bytes, at the end of a character.
func Cut(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	for limit > 0 && !utf8.RuneStart(name[limit]) {
		limit--
	}
	return name[:limit]
}

// Set hands out names that are all different and no longer than a limit.
type Set struct {
	limit int
	taken map[string]bool
}

// NewSet returns a Set that never gives one of the reserved names.
func NewSet(limit int, reserved ...string) *Set {
	set := &Set{limit: limit, taken: map[string]bool{}}
	for _, name := range reserved {
		set.taken[name] = true
	}
	return set
}

// Take returns the first of the wishes that is free, or else the last with a number.
func (s *Set) Take(wishes ...string) string {
	var name string
	for _, wish := range wishes {
		if name = Cut(wish, s.limit); !s.taken[name] {
			break
		}
	}
	for stem, number := name, 2; s.taken[name]; number++ {
		suffix := "_" + strconv.Itoa(number)
		name = Cut(stem, s.limit-len(suffix)) + suffix
	}
	s.taken[name] = true
	return name
}
