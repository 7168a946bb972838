package migration

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const timestampLayout = "20060102150405"

// sortEntries orders by version: numbers, which Flyway joins with dots or underscores.
func sortEntries(entries []entry) {
	slices.SortStableFunc(entries, func(a, b entry) int { return compareVersions(a.version, b.version) })
}

func compareVersions(a, b string) int {
	parts := func(version string) []string { return strings.Split(strings.ReplaceAll(version, "_", "."), ".") }
	return slices.CompareFunc(parts(a), parts(b), func(x, y string) int {
		x, y = strings.TrimLeft(x, "0"), strings.TrimLeft(y, "0")
		return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
	})
}

// nextVersions returns so many versions, each of which the tool runs after all before it.
func (t Tool) nextVersions(entries []entry, count int, now time.Time) ([]string, error) {
	order := compareVersions
	if t.byName {
		order = func(a, b string) int { return cmp.Compare(a+"_", b+"_") }
	}
	var newest string
	for _, e := range entries {
		if newest == "" || order(e.version, newest) > 0 {
			newest = e.version
		}
	}
	versions := make([]string, count)
	for i := range versions {
		next, err := t.versionAfter(newest, now)
		if err != nil {
			return nil, err
		}
		if newest != "" && order(next, newest) <= 0 {
			return nil, fmt.Errorf("%s orders migrations by name, so it would run %s before %s; give the folder's numbers one width", t.name, next, newest)
		}
		versions[i], newest = next, next
	}
	return versions, nil
}

// versionAfter follows the folder's habit, of times or of a count.
func (t Tool) versionAfter(newest string, now time.Time) (string, error) {
	stamp := now.UTC().Format(timestampLayout)
	// Prisma's manual names a baseline 0_init, and then goes on with times.
	if newest == "" || (t.first == "" && newest == "0") {
		return cmp.Or(t.first, stamp), nil
	}
	if then, err := time.Parse(timestampLayout, newest); err == nil {
		return max(stamp, then.Add(time.Second).Format(timestampLayout)), nil
	}
	cut := strings.LastIndexAny(newest, "._") + 1
	digits := newest[cut:]
	number, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || number == math.MaxInt64 {
		return "", fmt.Errorf("the version %s is too large to count on from", newest)
	}
	number++
	// A count would give two branches the same version, which a folder of Unix times never expects.
	for _, present := range []int64{now.Unix(), now.UnixMilli()} {
		if number > present/2 && number < present {
			number = present
		}
	}
	return fmt.Sprintf("%s%0*d", newest[:cut], len(digits), number), nil
}
