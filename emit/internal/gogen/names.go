package gogen

import (
	"cmp"
	"fmt"
	"go/token"
	"go/types"
	"hash/fnv"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/trellisc/trellisc/ir"
)

var initialisms = []string{"api", "html", "http", "id", "ip", "json", "sql", "uri", "url", "utc", "uuid", "xml"}

func isWordRune(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

func words(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return !isWordRune(r) })
}

func camel(words []string) string {
	var out strings.Builder
	for _, word := range words {
		lower := strings.ToLower(word)
		if slices.Contains(initialisms, lower) {
			word = strings.ToUpper(word)
		} else if word == strings.ToUpper(word) {
			word = lower
		}
		out.WriteString(mapFirst(unicode.ToUpper, word))
	}
	return out.String()
}

func mapFirst(change func(rune) rune, word string) string {
	first, size := utf8.DecodeRuneInString(word)
	return string(change(first)) + word[size:]
}

// exported returns an exported identifier for a SQL name. Digits and caseless scripts get an X before them.
func exported(name string) string {
	identifier := camel(words(name))
	if !token.IsExported(identifier) {
		return "X" + identifier
	}
	return identifier
}

// parameter returns an identifier for a SQL name that hides nothing of the language's.
func parameter(name string) string {
	parts := words(name)
	if len(parts) == 0 {
		return "key"
	}
	if parts[0] == strings.ToUpper(parts[0]) {
		parts[0] = strings.ToLower(parts[0])
	}
	identifier := mapFirst(unicode.ToLower, parts[0]) + camel(parts[1:])
	switch {
	case token.IsKeyword(identifier) || types.Universe.Lookup(identifier) != nil:
		return identifier + "_"
	case !token.IsIdentifier(identifier) || token.IsExported(identifier):
		return "key" + identifier
	}
	return identifier
}

// scope is a set of identifiers in use.
type scope map[string]bool

func newScope(reserved ...string) scope {
	s := scope{}
	s.take(reserved)
	return s
}

// take takes all of names or none.
func (s scope) take(names []string) bool {
	if slices.ContainsFunc(names, func(name string) bool { return s[name] }) {
		return false
	}
	for _, name := range names {
		s[name] = true
	}
	return true
}

// wish asks for an identifier for a SQL name.
type wish struct {
	sql, identifier string
}

func alone(name string) []string { return []string{name} }

// grant returns a free name for each wish, and takes the family of names made from it.
// Who wins a collision depends on the SQL names and not on their order: the plainest does, and the others are numbered.
func (s scope) grant(wishes []wish, family func(string) []string) []string {
	order := make([]int, len(wishes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := wishes[i].sql, wishes[j].sql
		return cmp.Or(cmp.Compare(oddness(a), oddness(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
	names := make([]string, len(wishes))
	for _, i := range order {
		if s.take(family(wishes[i].identifier)) {
			names[i] = wishes[i].identifier
		}
	}
	for _, i := range order {
		for n := 2; names[i] == ""; n++ {
			if name := fmt.Sprintf("%s_%d", wishes[i].identifier, n); s.take(family(name)) {
				names[i] = name
			}
		}
	}
	return names
}

// oddness counts the characters that a name in snake case does not have.
func oddness(name string) int {
	return len(strings.Map(func(r rune) rune {
		if r == '_' || unicode.IsLower(r) || unicode.IsDigit(r) {
			return -1
		}
		return '?'
	}, name))
}

// qualifiedWishes asks for each object's own name, after its schema's where another schema has that name too.
func qualifiedWishes(names []ir.Name) []wish {
	schemas := map[string]scope{}
	for _, name := range names {
		identifier := exported(name.Name)
		if schemas[identifier] == nil {
			schemas[identifier] = scope{}
		}
		schemas[identifier][name.Schema] = true
	}
	wishes := make([]wish, len(names))
	for i, name := range names {
		text := name.Name
		if name.Schema != "public" && len(schemas[exported(text)]) > 1 {
			text = name.Schema + "." + text
		}
		wishes[i] = wish{sql: text, identifier: exported(text)}
	}
	return wishes
}

// fileStem returns the start of a file name that every file system and module zip accepts.
// A name that loses something on the way gets a hash, so that no view's file depends on another's.
func fileStem(name string) string {
	stem := strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool {
		return r > unicode.MaxASCII || !isWordRune(r)
	}), "_")
	if stem == name {
		return stem
	}
	hash := fnv.New32a()
	hash.Write([]byte(name))
	return strings.TrimPrefix(fmt.Sprintf("%s_%08x", stem, hash.Sum32()), "_")
}

// fileNames end in _view.go, so that none reads as a test or as one platform's file.
func fileNames(names []ir.Name) []string {
	count := map[string]int{}
	for _, name := range names {
		count[name.Name]++
	}
	wishes := make([]wish, len(names))
	for i, name := range names {
		if name.Schema != "public" && count[name.Name] > 1 {
			name.Name = name.Schema + "_" + name.Name
		}
		wishes[i] = wish{sql: names[i].String(), identifier: fileStem(name.Name)}
	}
	files := scope{}.grant(wishes, alone)
	for i := range files {
		files[i] += "_view.go"
	}
	return files
}
