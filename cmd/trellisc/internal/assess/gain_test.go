package assess

import (
	"strings"
	"testing"
)

func TestNoGainIsClaimedOverTinySources(t *testing.T) {
	for read, want := range map[float64]string{2: "too small to show a gain", 20000: "where the query reads 20000"} {
		if got := gain(7, read); !strings.HasSuffix(got, want) {
			t.Errorf("gain(7, %v) = %q, want it to end in %q", read, got, want)
		}
	}
}
