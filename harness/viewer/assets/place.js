// Keeping the reader's place, in the transcript and on the keyboard, while the page changes.

const topOf = (node) => node.getBoundingClientRect().top;

/** Make a change. A reader who is at the end of the transcript just then is kept at its end. */
function followingTheEnd(change) {
  const box = $("transcript");
  const end = () => box.scrollHeight - box.clientHeight;
  const [endBefore, wasAtEnd] = [end(), end() - box.scrollTop < 80];
  change();
  if (wasAtEnd && end() !== endBefore) box.scrollTop = end();
}

/** Rows off screen have a guessed height. Those above a row must take their real one first, or they push it away. */
function layOutUpTo(row) {
  for (let near = row, left = 40; near && left--; near = near.previousElementSibling) near.style.contentVisibility = "visible";
}

function goTo(row) {
  layOutUpTo(row);
  row.scrollIntoView({ block: "center" });
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.animate({ background: ["var(--tint)", "transparent"] }, 1500);
}

/** Have `redraw` replace the rows of a list, and put the new row that has the key of `anchor` where that one was. */
function keepingPlace(list, redraw, anchor) {
  const box = $("transcript");
  anchor ??= [...list.children].find((row) => row.getBoundingClientRect().bottom > topOf(box));
  const top = anchor && topOf(anchor);
  list.style.minHeight = "";
  keepingFocus(list, redraw);
  const row = [...list.children].find((row) => row.dataset.key === anchor?.dataset.key);
  if (!row) return;
  layOutUpTo(row);
  box.scrollTop += topOf(row) - top;
  if (topOf(row) - top < 1) return;
  // The list has become too short to scroll that far.
  list.style.minHeight = `${topOf(row) - topOf(list) + box.getBoundingClientRect().bottom - top}px`;
  box.scrollTop += topOf(row) - top;
}

/** Have `redraw` replace what is in a node, and move the focus to the control that has the same key as before. */
function keepingFocus(node, redraw) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  redraw();
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}
