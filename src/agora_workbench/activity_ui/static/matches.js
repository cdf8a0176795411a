// Marks the words that were searched for.

const MAX_MARKS = 2000;

export function markMatches(root, query) {
  if (!CSS.highlights) return;
  const sought = query.toLowerCase().split(/\s+/).filter(Boolean);
  const marks = new Highlight();
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  for (let node; sought.length && (node = walker.nextNode()); ) {
    const content = node.data.toLowerCase();
    if (content.length !== node.length) continue;
    for (const word of sought) {
      for (let at = content.indexOf(word); at >= 0 && marks.size < MAX_MARKS; at = content.indexOf(word, at + 1)) {
        const end = at + word.length;
        marks.add(new StaticRange({ startContainer: node, startOffset: at, endContainer: node, endOffset: end }));
      }
    }
  }
  CSS.highlights.set("match", marks);
}
