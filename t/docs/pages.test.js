// The manual as a whole: its size, its links, and what it says of the source.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { repoPath } from '../lib/util.js';

const read = (file) => fs.readFileSync(repoPath(file), 'utf8');
const exists = (file) => fs.existsSync(repoPath(file));
const matches = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1]);
const prose = (page) => read(page).replace(/^ *```[^]*?^ *```/gm, '');

const pagesIn = (folder) =>
  fs
    .readdirSync(repoPath(folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => path.join(folder, name));

const manual = pagesIn('docs');
const internals = pagesIn('docs/internals');
const others = ['.', 'examples', 't', 't/chaos', 't/interop'].flatMap(pagesIn);

/** As GitHub makes them. */
const anchors = (page) =>
  matches(prose(page), /^#+ (.*)/gm).map((title) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

const links = (page) =>
  matches(prose(page), /\]\((?!\w+:)([^)\s]+)\)/g).map((link) => {
    const [file, anchor] = link.split('#');
    return { page, link, anchor, file: file ? path.join(path.dirname(page), file) : page };
  });

test("the operator's pages have under 24,000 words", () => {
  const words = manual.map(read).join('\n').match(/\S+/g).length;
  assert.ok(words < 24_000, `${words} words`);
});

test('every link leads to a file, and to a heading that it has', () => {
  const all = [...manual, ...internals, ...others].flatMap(links);
  const dead = all.filter(
    ({ file, anchor }) => !exists(file) || (anchor && !anchors(file).includes(anchor)),
  );
  assert.ok(all.some(({ anchor }) => anchor));
  assert.deepEqual(
    dead.map(({ page, link }) => `${page}: ${link}`),
    [],
  );
});

test('every page is in its index', () => {
  const unlisted = (pages, index) =>
    pages.filter((page) => page !== index && !links(index).some(({ file }) => file === page));
  assert.deepEqual(unlisted(manual, 'README.md'), []);
  assert.deepEqual(unlisted(internals, 'docs/internals/architecture.md'), []);
});

test('the files and functions that docs/internals names are in the source', () => {
  const text = internals.map(prose).join('\n');
  const folders = fs.readdirSync(repoPath('src')).filter((name) => !name.includes('.'));
  const files = folders.flatMap((folder) =>
    fs.readdirSync(repoPath(`src/${folder}`)).map((name) => `${folder}/${name}`),
  );
  const code = files.filter((file) => /\.[ch]$/.test(file)).map((file) => read(`src/${file}`));
  const words = new Set(code.join('\n').match(/\w+/g));

  const named = matches(text, /`(\w+\/\w+\.[ch])`/g);
  const symbols = matches(text, /`(ngx_mcp_\w+|\w+(?=\(\)))(?:\(\))?`/g);
  assert.ok(named.length > 0 && symbols.length > 0);
  assert.deepEqual(
    [...named.filter((file) => !files.includes(file)), ...symbols.filter((s) => !words.has(s))],
    [],
  );
});

test('the table of layers is in the order that the layer check enforces', () => {
  const [layers] = matches(read('scripts/check-layers.sh'), /^layers="(.*)"/gm);
  const rows = matches(read('docs/internals/architecture.md'), /^\| `(\w+)\/` \|/gm);
  assert.deepEqual(
    rows,
    layers.split(' ').filter((layer) => layer !== '.'),
  );
});
