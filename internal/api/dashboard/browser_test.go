//go:build browser

package dashboard_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/dashboard"
	"github.com/sandq/sandq/internal/testenv"
)

// browser is one tab of headless Chromium.
type browser struct {
	ctx  context.Context
	page string
}

// openBrowser fails the test on any exception or policy violation in the page.
func openBrowser(t *testing.T, server string) *browser {
	t.Helper()
	testenv.Output(t, filepath.Join(testenv.Root(), "scripts", "need.sh"), "chromium")
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.NoSandbox, chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("host-resolver-rules", "MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))...)
	ctx, closeTab := chromedp.NewContext(allocator)
	var console sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		console.Wait()
	})
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))
	messages := chromedp.Console(ctx)
	console.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			// The tests bring about refusals, which the browser logs too.
			if !strings.HasPrefix(message.Text, "Failed to load resource") && message.Type != "debug" {
				t.Errorf("the page's console: %s: %s", message.Type, message.Text)
			}
		}
	})
	b := &browser{ctx, server + dashboard.PagePath}
	b.do(t, chromedp.Navigate(b.page))
	return b
}

func (b *browser) do(t *testing.T, steps ...chromedp.Action[chromedp.Void]) {
	t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testenv.Patience)
	defer cancel()
	require.NoError(t, chromedp.Do(ctx, steps...))
}

func evaluate[T any](t require.TestingT, b *browser, script string) T {
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	require.NoError(t, err)
	return value
}

func (b *browser) visit(t *testing.T, fragment string) {
	evaluate[string](t, b, fmt.Sprintf("location.hash = %q", fragment))
}

func (b *browser) click(t *testing.T, selector string) {
	t.Helper()
	b.do(t, chromedp.Click(selector))
}

// confirm presses a button, and then the dialog's.
func (b *browser) confirm(t *testing.T, selector string) {
	t.Helper()
	b.click(t, selector)
	b.click(t, "#proceed")
}

func (b *browser) signIn(t *testing.T, token string) {
	t.Helper()
	b.do(t, chromedp.SendKeys(chromedp.CSS("#token"), token+"\r"))
}

// shows waits until the visible text has every part, and returns that text.
func (b *browser) shows(t *testing.T, parts ...string) (text string) {
	t.Helper()
	testenv.Eventually(t, func(collect *assert.CollectT) {
		text = evaluate[string](collect, b, "document.body.innerText")
		for _, part := range parts {
			assert.Contains(collect, text, part)
		}
	})
	assert.Zero(t, evaluate[int](t, b, `document.querySelectorAll("body :is(script, marquee, [onerror])").length`), "text became markup")
	assert.NotRegexp(t, `\b(undefined|NaN)\b|\[object `, text)
	return text
}

// keep saves a screenshot if SANDQ_TEST_SCREENSHOTS names a folder.
func (b *browser) keep(t *testing.T, name string) {
	if folder := os.Getenv("SANDQ_TEST_SCREENSHOTS"); folder != "" {
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(folder, name+".png"), png, 0o600))
	}
}
