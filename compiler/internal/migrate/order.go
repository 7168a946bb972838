package migrate

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	versionPattern   = regexp.MustCompile(`^([0-9]{4}-[0-9]{2}-[0-9]{2}-[0-9]{6}|[0-9]+)`)
	flywayPattern    = regexp.MustCompile(`^(?:([VUB])([0-9]+(?:[._][0-9]+)*)(?:__.*)?|R__.*)\.sql$`)
	dbmatePattern    = regexp.MustCompile(`(?m)^--\s*migrate:up`)
	upNamePattern    = regexp.MustCompile(`(?i)[./-]up\.sql$|^[0-9]+\.do\.`)
	changelogPattern = regexp.MustCompile(`(?i)changelog[^/]*\.(xml|ya?ml|json)$`)
)

// order returns the scripts that the folder's tool runs, in its order.
func (l *listing) order() ([]string, error) {
	under := func(dir string) []string {
		return byNumber(keep(l.scripts, func(name string) bool { return strings.HasPrefix(name, dir) }))
	}
	flyway := keep(l.scripts, func(name string) bool { return flywayPattern.MatchString(path.Base(name)) })
	nested := keep(l.scripts, func(name string) bool { return strings.HasSuffix(name, "/migration.sql") })
	top := keep(l.scripts, func(name string) bool { return path.Dir(name) == "." })
	switch {
	case l.has(drizzleJournal):
		return l.drizzleOrder()
	case l.has(sqitchPlan):
		return l.sqitchOrder(), nil
	case len(flyway) > 0:
		l.doubt(numbered(without(l.scripts, flyway)), "this file is left out, as the others have Flyway's names")
		return l.flywayOrder(flyway), nil
	// Prisma keeps each migration in a folder of its own, and runs them by name.
	case len(nested) > 0:
		l.doubt(numbered(without(l.scripts, nested)), "this file is left out, as the others have a folder each")
		return nested, nil
	// Graphile Migrate
	case len(under("committed/")) > 0 && len(numbered(top)) == 0:
		return slices.Concat(under("committed/"), under("current.sql"), under("current/")), nil
	case len(numbered(top)) > 0:
		return l.flatOrder(top), nil
	}
	names := byNumber(l.scripts)
	l.doubt(keep(l.names, changelogPattern.MatchString), "this changelog is not followed; the SQL files are read by number and then by path")
	l.doubtDownMarkers(names)
	return names, nil
}

// flatOrder is for the many tools that number their files and do not look into subfolders.
func (l *listing) flatOrder(top []string) []string {
	versioned := numbered(top)
	first := l.peek(versioned[0])
	if strings.HasSuffix(filepath.ToSlash(filepath.Clean(l.dir)), "supabase/migrations") || l.has("atlas.sum") || dbmatePattern.MatchString(first) {
		return versioned
	}
	names := byNumber(top)
	if slices.ContainsFunc(top, func(name string) bool { return dependsPattern.MatchString(l.peek(name)) }) {
		return l.afterDependencies(names)
	}
	if markersOf(versioned[0], first) != nil || upNamePattern.MatchString(versioned[0]) {
		return names
	}
	l.doubt(without(top, versioned), "this file has no number, and is read after those that have one")
	l.doubt(numbered(without(l.scripts, top)), "this file is left out, as it lies in a subfolder")
	l.doubt(keep(l.names, changelogPattern.MatchString), "this changelog is not followed; the SQL files are read by number")
	l.doubtDownMarkers(names)
	l.doubt(keep(versioned, func(name string) bool {
		return undoWordPattern.MatchString(name) &&
			slices.ContainsFunc(versioned, func(other string) bool { return other != name && version(other) == version(name) })
	}), "this file is read, though it may undo the other one of its number")
	for i, name := range versioned {
		if name != names[i] {
			l.doubt(names[i:i+1], "this file is read before "+name+", by number; a tool that goes by name would run it later")
			break
		}
	}
	return names
}

func (l *listing) doubtDownMarkers(names []string) {
	l.doubt(keep(names, func(name string) bool { return hasLoneDownMarker(name, l.peek(name)) }),
		"all of this file is read, as a comment opens a down part but none opens an up part")
}

// numbered keeps the files whose own name starts with a number.
func numbered(names []string) []string {
	return keep(names, func(name string) bool { return version(path.Base(name)) != "" })
}

func byNumber(names []string) []string {
	return slices.SortedStableFunc(slices.Values(names), func(a, b string) int {
		return slices.CompareFunc(strings.Split(a, "/"), strings.Split(b, "/"), compareNames)
	})
}

// version returns a name's leading number. Diesel writes a date and time with dashes, and drops them to compare.
// node-pg-migrate writes a time either as milliseconds since 1970 or in 17 digits, and compares the times.
func version(name string) string {
	digits := strings.ReplaceAll(versionPattern.FindString(name), "-", "")
	if len(digits) == 17 {
		if when, err := time.Parse("20060102150405.000", digits[:14]+"."+digits[14:]); err == nil && when.Unix() > 0 {
			return strconv.FormatInt(when.UnixMilli(), 10)
		}
	}
	return digits
}

// compareNames orders by leading number, and puts names without one last.
func compareNames(a, b string) int {
	x, y := version(a), version(b)
	if (x == "") != (y == "") {
		return cmp.Compare(y, x)
	}
	return cmp.Or(compareNumbers(x, y), cmp.Compare(a, b))
}

func compareNumbers(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// flywayOrder gives the latest baseline, the versions after it, and then the repeatable migrations.
func (l *listing) flywayOrder(names []string) []string {
	prefix := func(name string) string { return flywayPattern.FindStringSubmatch(path.Base(name))[1] }
	numbers := func(name string) []string {
		return strings.Split(strings.ReplaceAll(flywayPattern.FindStringSubmatch(path.Base(name))[2], "_", "."), ".")
	}
	compareVersions := func(a, b string) int { return slices.CompareFunc(numbers(a), numbers(b), compareNumbers) }
	versioned := keep(names, func(name string) bool { return prefix(name) == "V" || prefix(name) == "B" })
	// To Flyway a U marks an undo, but to refinery a migration that may come out of turn.
	unpaired := keep(names, func(name string) bool {
		return prefix(name) == "U" && !slices.ContainsFunc(versioned, func(other string) bool { return compareVersions(name, other) == 0 })
	})
	l.doubt(unpaired, "this file is read, as refinery would, since there is no V file of its version to undo")
	versioned = append(versioned, unpaired...)
	slices.SortStableFunc(versioned, func(a, b string) int { return cmp.Or(compareVersions(a, b), cmp.Compare(prefix(b), prefix(a))) })
	for i, name := range slices.Backward(versioned) {
		if prefix(name) == "B" {
			versioned = versioned[i:]
			break
		}
	}
	repeatable := keep(names, func(name string) bool { return prefix(name) == "" })
	slices.SortStableFunc(repeatable, func(a, b string) int { return cmp.Compare(path.Base(a), path.Base(b)) })
	return append(versioned, repeatable...)
}
