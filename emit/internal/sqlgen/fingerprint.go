package sqlgen

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// epoch is raised when a correction changes what hidden tables should hold for the same
// IR and the same layout. Every view is then built again by its next install.
const epoch = 1

// Fingerprint identifies the SQL that installs a view. Reformatting the query gives no new one.
func Fingerprint(view *ir.View) string {
	plain := *view
	plain.Query = view.Words
	return hash(fmt.Sprint(epoch, newGenerator(&plain).install("", "")))
}

// stateFingerprint identifies what a view's hidden tables and its target hold. A version that has the same one keeps them.
func stateFingerprint(view *ir.View) string {
	g := newGenerator(view)
	layout := sql.Lines(g.boundary(), g.storage(), sql.Lines(g.registerState()...))
	var words []string
	for line := range strings.Lines(string(layout)) {
		if !strings.HasPrefix(strings.TrimSpace(line), "--") {
			words = append(words, strings.Fields(line)...)
		}
	}

	meaning := *view
	meaning.Query, meaning.Attached, meaning.Live, meaning.TakeOver, meaning.ClockTick = "", nil, false, false, ""
	meaning.Savings = nil
	return hash(fmt.Sprint(epoch, words, spelling{}.of(reflect.ValueOf(meaning))))
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// spelling prints the IR whole, so that no field can be forgotten. It leaves out places in files, and empty
// fields, so that a new field changes only the views that use it. It numbers what it has printed, as nodes are shared.
type spelling map[pointer]int

type pointer struct {
	kind    reflect.Type
	address uintptr
}

func (s spelling) of(value reflect.Value) string {
	var parts []string
	switch value.Kind() {
	case reflect.Invalid:
		return "nil"
	case reflect.Interface:
		return s.of(value.Elem())
	case reflect.Pointer:
		return s.pointedAt(value)
	case reflect.Struct:
		if source, isSource := reflect.TypeAssert[ir.Source](value); isSource {
			// What was chosen from a table's indexes counts, and an index that played no part does not.
			source.Unique, source.Indexes = nil, nil
			value = reflect.ValueOf(source)
		}
		for i := range value.NumField() {
			field := value.Field(i)
			if !field.IsZero() && field.Type() != reflect.TypeFor[ir.Span]() && (field.Kind() != reflect.Slice || field.Len() > 0) {
				parts = append(parts, value.Type().Field(i).Name+":"+s.of(field))
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range value.Len() {
			parts = append(parts, s.of(value.Index(i)))
		}
	case reflect.Map:
		// Each entry has numbers of its own, or they would follow the map's order.
		for key, entry := range value.Seq2() {
			own := maps.Clone(s)
			parts = append(parts, own.of(key)+":"+own.of(entry))
		}
		slices.Sort(parts)
	default:
		return strconv.Quote(fmt.Sprint(value))
	}
	return value.Type().Name() + "{" + strings.Join(parts, " ") + "}"
}

func (s spelling) pointedAt(value reflect.Value) string {
	if value.IsNil() {
		return "nil"
	}
	at := pointer{value.Type(), value.Pointer()}
	if number, seen := s[at]; seen {
		return "#" + strconv.Itoa(number)
	}
	s[at] = len(s)
	return s.of(value.Elem())
}
