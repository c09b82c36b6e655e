// The status page: what it asks of the API, and what it shows.
/* global $, el, span, code, fill, focus, show, table */

const REFRESH = 2000;
const STATUS_TIMEOUT = 4000;
const ACTION_TIMEOUT = 60_000;
const PAGE = 50;
const MOST_LISTED = 1000;
const MOST_TOOLS = 5;
const FRESH = 5; // seconds for which an answer or a failure tells a server's state
const DASH = '\u2013';
const TONES = {
  good: ['up', 'live', 'stoppable'],
  warn: ['draining', 'moving', 'drain', 'unlisted', 'unshared', 'evicted', 'revoked'],
  bad: ['down', 'failing', 'unhealthy', 'lost'],
};

const EVERYONE = { owner: '', limit: PAGE, sessions: [], ended: [], found: 0, failures: [] };

let latest;
let updated; // when that was fetched
let outage = '';
let notice; // { tone, text, from, inOutage } about the last action
let list = EVERYONE;
let card; // the lookup that is shown, with what was `asked`
const turns = { status: 0, list: 0, card: 0 };

const upstream = () => latest.upstreams[$('upstream').selectedIndex];
const count = (number) => number.toLocaleString('en');
const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
const name = (text) => el('bdi', { className: 'name', title: text ?? '' }, text);

const ago = (time) => `${duration(latest.time - time)} ago`;
const date = (time) => time && new Date(time * 1000).toLocaleString();
const inOutage = () => outage !== '' || latest.upstreams.some((up) => !up.store.up);

/** Writes a figure of all edges, which is unknown until the store has answered once. */
const shared = ({ store }, number) => (store.updated === null ? DASH : count(number));

function badge(word, tone = Object.keys(TONES).find((each) => TONES[each].includes(word))) {
  return span(`badge ${tone ?? 'faint'}`, word);
}

function duration(seconds) {
  const units = { d: 86400, h: 3600, min: 60 };
  const unit = Object.keys(units).find((each) => seconds >= units[each]) ?? 's';
  return `${Math.max(Math.floor(seconds / (units[unit] ?? 1)), 0)} ${unit}`;
}

async function api(action, parameters, timeout = ACTION_TIMEOUT) {
  const post = parameters && {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ upstream: upstream().upstream, ...parameters }),
  };
  const url = `${location.origin}${location.pathname}?api=${action}`;
  const response = await fetch(url, { ...post, signal: AbortSignal.timeout(timeout) }).catch(() => {
    throw new Error('nginx does not answer');
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Error(answer?.message ?? `nginx answered ${response.status}`);
}

/** Returns a test of whether no later request for this part of the page has begun. */
function takeTurn(part) {
  const turn = ++turns[part];
  return () => turn === turns[part];
}

function drawBanners() {
  const banner = (key, tone, role, ...children) =>
    el('p', { className: `banner ${tone}`, role, data: { key } }, ...children);
  const age = updated ? ` These figures are from ${updated.toLocaleTimeString()}.` : '';
  fill(
    'banners',
    outage && banner('outage', 'bad', 'alert', span('', `Not up to date: ${outage}.${age}`)),
    notice &&
      banner(
        'notice',
        notice.tone,
        notice.tone === 'bad' ? 'alert' : 'status',
        span('', notice.text),
        button('Close', (closed) => focus(closed.from)),
      ),
  );
  document.querySelector('main').classList.toggle('stale', outage !== '');
}

// The second click of a double click could land on the button that undoes the first.
const act = (job) => async (event) => {
  event.preventDefault();
  if (event.detail > 1) return;
  const [from, earlier] = [document.activeElement, notice];
  notice = undefined;
  try {
    await job(earlier);
    if (notice) notice.from = from;
  } catch (error) {
    const failure = { tone: 'bad', text: `That did not work: ${error.message}.`, from };
    notice = failure;
    drawBanners();
    await refresh();
    failure.inOutage = inOutage();
  }
  drawBanners();
};

const button = (text, job, className = '', key = text) =>
  el('button', { className, onclick: act(job), data: { key } }, text);

async function change(question, action, parameters) {
  if (question && !confirm(question)) return null;
  const answer = await api(action, parameters);
  await refresh();
  return answer;
}

function drawTiles(up) {
  const { live, dormant, parked, queued, keyed, reaps_pending, servers, store } = up;
  const tile = (title, value, note, className = '') =>
    el('div', { className: 'tile' }, title, el('b', { className }, value), span('faint', note));
  const total = (field) => servers.reduce((sum, server) => sum + server[field], 0);
  const old = store.up ? '' : 'faint';
  const age = store.updated === null ? 'no figures yet' : `figures from ${ago(store.updated)}`;
  const full = store.zone_used / store.zone_capacity;
  const megabytes = (bytes) => (bytes / 2 ** 20).toFixed(1);

  fill('store-problems', ...store.problems.map((text) => el('p', {}, `${text}.`)));
  $('store-problems').hidden = store.problems.length === 0;
  fill(
    'tiles',
    tile('Live sessions', shared(up, live), `${shared(up, dormant)} dormant`, old),
    tile('Attached streams', count(total('streams')), `on this edge; ${count(parked)}\u00a0parked`),
    tile('Pending DELETEs', shared(up, reaps_pending), 'to be sent to servers', old),
    store.type === 'memory' && tile('Store', 'Memory', 'this edge alone'),
    store.type === 'redis' &&
      store.up &&
      tile('Redis', 'Up', store.edges ? some(store.edges, 'edge') : age, 'good'),
    store.type === 'redis' && !store.up && tile('Redis', 'Down', age, 'bad'),
    tile(
      'Zone',
      `${Math.round(100 * full)}%`,
      `${megabytes(store.zone_used)} of ${megabytes(store.zone_capacity)} MiB`,
      full > 0.9 ? 'warn' : '',
    ),
    tile('Queued requests', count(queued), 'on this edge', queued ? 'warn' : ''),
    keyed && tile('Keys', shared(up, total('keys')), 'kept on their servers', old),
  );
}

function load(value, limit, largest) {
  const part = el('i', {});
  part.style.width = `${Math.min((100 * value) / (limit || largest || 1), 100)}%`;
  const bar = span(limit && value >= limit ? 'bar warn' : 'bar', part);
  const text = span('', count(value), limit !== null && span('faint', ` of ${count(limit)}`));
  return span('load', bar, text);
}

function serverActions({ server, drain }, { recover, mode, keyed, servers }) {
  const serves = (other) => other.drain === 'serving' && other.health === 'up';
  const isLast =
    drain === 'serving' && !servers.some((other) => other.server !== server && serves(other));
  const last = isLast
    ? `No other server takes new sessions, so they will be refused or queued. `
    : '';
  const move = `${last}Move every session off ${server}? State kept inside them is lost.`;
  return span(
    '',
    drain === 'serving'
      ? button('Drain', () => change(last && `${last}Drain ${server}?`, 'drain', { server }))
      : button('Undrain', () => change('', 'undrain', { server }), '', 'Drain'),
    (recover || keyed || mode === 'stateless') &&
      drain !== 'moving' &&
      button('Move sessions', () => change(move, 'drain', { server, move: true })),
  );
}

/** A server's state is unknown once nothing has tried it for a while. */
function healthBadge({ health, answered, failed }, { probe_ms }) {
  const seen = failed ?? answered;
  const isFresh = seen !== null && latest.time - seen <= FRESH + (probe_ms ?? 0) / 1000;
  if (isFresh || !['up', 'failing'].includes(health)) return badge(health);
  return badge('unknown', failed ? 'warn' : 'faint');
}

function lastSeen({ answered, failed }) {
  if (failed) return span('bad', `failed ${ago(failed)}`);
  return span('faint', answered ? `answered ${ago(answered)}` : 'not tried yet');
}

function drawServers(up) {
  const largest = (field) => Math.max(...up.servers.map((server) => server[field]));
  const rows = up.servers.map((server) => [
    server.server,
    code(server.server),
    span(
      '',
      healthBadge(server, up),
      server.backup && badge('backup'),
      server.unshared && badge('unshared'),
      server.drain !== 'serving' && badge(server.drain),
      server.stoppable && badge('stoppable'),
      ...server.revisions
        .filter(({ served }) => !served)
        .map(({ request, revision }) =>
          badge(`no ${request === 'initialize' ? 'initialize ' : ''}${revision}`),
        ),
    ),
    lastSeen(server),
    up.store.updated === null ? DASH : load(server.sessions, up.session_limit, largest('sessions')),
    load(server.streams, up.stream_limit, largest('streams')),
    ...(up.keyed ? [shared(up, server.keys)] : []),
    shared(up, server.calls),
    count(server.queued),
    latest.write && serverActions(server, up),
  ]);
  const figures = ['Sessions', 'Streams here', ...(up.keyed ? ['Keys'] : []), 'Calls', 'Queued'];
  table(
    'servers',
    ['Server', 'State', 'Last contact', ...figures, ''],
    rows,
    'The upstream has no servers.',
    3,
  );
  show('rebalance', latest.write && up.recover);
  show('unprobed', up.probe_ms === null);
}

function drawTools({ tools }) {
  const mean = (tool) => tool.total_ms / tool.calls;
  const time = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
  const rank = (id, title, measure, describe) => {
    const top = tools
      .filter(measure)
      .sort((a, b) => measure(b) - measure(a))
      .slice(0, MOST_TOOLS);
    const rows = top.map((tool) => [tool.name, name(tool.name), describe(tool)]);
    table(id, ['Tool', title], rows, 'None yet.');
  };

  $('tools').hidden = tools === null;
  if (tools === null) return;
  rank(
    'busiest',
    'Calls',
    (tool) => tool.calls,
    (tool) => count(tool.calls),
  );
  rank('slowest', 'Mean time', mean, (tool) => time(mean(tool)));
  rank(
    'failing',
    'Failed',
    (tool) => tool.failed,
    ({ failed, calls }) => span('bad', count(failed), span('faint', ` of ${count(calls)}`)),
  );
}

const sessionLink = ({ key, label, upstream }) =>
  button(label, () => explain({ key }, [upstream]), 'link');

function endButton({ key, label, upstream }) {
  const end = async () =>
    (await change(`End session ${label}?`, 'end', { key, upstream })) &&
    explain({ key }, [upstream]);
  return button('End', end, 'bad');
}

const upstreamNames = () => latest.upstreams.map((up) => up.upstream);

/** An owner's rows come from every upstream, so they say which. */
const placed = (content, row) =>
  span('placed', content, list.owner && latest.upstreams.length > 1 && span('faint', row.upstream));

const rowKey = (row) => `${row.upstream} ${row.key}`;

function drawEndings() {
  const up = upstream();
  const heard = up.endings
    .filter(({ state }) => state === 'ended')
    .map((ending) => ({ ...ending, ended: ending.time, upstream: up.upstream }));
  const rows = (list.owner ? list.ended : heard).map((ending) => [
    rowKey(ending),
    placed(sessionLink(ending), ending),
    badge(ending.reason),
    duration(latest.time - ending.ended),
  ]);
  const none = list.owner ? 'None in the last hour.' : 'This edge has heard of none.';
  fill('whose', list.owner && `of ${list.owner}`);
  table(
    'endings',
    ['Session', 'Reason', 'Ago'],
    rows,
    list.owner && list.failures.length ? DASH : none,
  );
}

function describeList() {
  const { owner, sessions, found, isCut, failures } = list;
  const { live, dormant } = upstream();
  let total = count(found);
  if (isCut) total = owner ? `more than ${total}` : count(Math.max(live + dormant, found));
  const isKnown = sessions.length > 0 || failures.length === 0;
  return [
    isKnown ? `${count(sessions.length)} of ${total} shown` : 'unknown',
    owner && ` for ${owner}`,
    isCut && sessions.length >= MOST_LISTED && !owner && '; give an owner to see others',
    ...failures.map((text) => span('bad', `; not updated: ${text}`)),
  ];
}

function drawSessions() {
  const idle = ({ idle, idle_at_most, created }) => {
    const bounds = [idle, idle_at_most].map((each) => Math.min(each, latest.time - created));
    return [...new Set(bounds.map(duration))].join(' to ');
  };
  const rows = list.sessions.map((session) => [
    rowKey(session),
    placed(sessionLink(session), session),
    name(session.client_name),
    session.state === 'live' ? code(session.server) : badge(session.state),
    duration(latest.time - session.created),
    idle(session),
    latest.write && endButton(session),
  ]);
  const failed = list.failures.length > 0;
  const none = list.owner ? 'This owner has no sessions.' : 'No sessions.';

  table(
    'sessions',
    ['Session', 'Client', 'Server', 'Age', 'Idle', ''],
    rows,
    failed ? DASH : none,
    3,
  );
  fill('shown', ...describeList());
  $('sessions').classList.toggle('stale', failed);
  show('more', (list.isCut || list.found > rows.length) && list.limit < MOST_LISTED);
  show('end-owner', latest.write && list.owner && rows.length);
  drawEndings();
}

/** Asks each upstream. Resolves to the answers and the failures' texts, unless all have failed. */
async function askEach(names, ask) {
  const results = await Promise.allSettled(names.map(ask));
  const answers = results.filter(({ reason }) => !reason).map(({ value }) => value);
  if (answers.length === 0) throw results[0].reason;
  const failures = results.flatMap(({ reason }, i) =>
    reason ? `${reason.message} for ${names[i]}` : [],
  );
  return { answers, failures };
}

// The owner and the rows change together, so "End all" names the one whose rows are shown.
async function fetchList({ owner, limit, sessions: shown }, timeout) {
  // The store has an order of its own, in which a new session may push a shown one past the limit.
  const asked = Math.min(limit + PAGE, MOST_LISTED);
  const names = owner ? upstreamNames() : [upstream().upstream];
  const { answers, failures } = await askEach(names, async (upstream) => {
    const [{ sessions, next }, ended] = await Promise.all([
      api('sessions', { upstream, owner, limit: asked }, timeout),
      owner && api('sessions', { upstream, owner, state: 'ended' }, timeout),
    ]);
    const tagged = (rows = []) => rows.map((row) => ({ ...row, upstream }));
    return { sessions: tagged(sessions), ended: tagged(ended.sessions), next };
  });

  // Rows that have been read keep their order, and others follow them.
  const found = new Map(answers.flatMap((each) => each.sessions).map((row) => [rowKey(row), row]));
  const kept = new Set(shown.map((row) => found.get(rowKey(row))).filter(Boolean));
  const added = [...found.values()].filter((row) => !kept.has(row)).slice(0, limit - kept.size);
  return {
    owner,
    limit,
    sessions: [...kept, ...added.sort((a, b) => a.created - b.created)],
    ended: answers.flatMap((each) => each.ended).sort((a, b) => b.ended - a.ended),
    found: found.size,
    isCut: answers.some(({ next }) => next !== null),
    failures,
  };
}

async function listSessions(wanted) {
  const isLatest = takeTurn('list');
  const fetched = await fetchList(wanted);
  if (isLatest()) list = fetched;
  drawSessions();
}

async function refreshList() {
  const shown = list;
  const failed = (error) => ({ ...shown, failures: [error.message] });
  const fetched = await fetchList(shown, STATUS_TIMEOUT).catch(failed);
  if (list === shown) list = fetched;
  drawSessions();
}

function drawCard() {
  if (!card) return fill('found');
  const isKnown = card.state !== 'unknown';
  const facts = [
    ['Label', code(card.label)],
    ['Key', card.key && code(card.key)],
    ['Upstream', isKnown && latest.upstreams.length > 1 && card.upstream],
    ['Requests get', card.outcome && code(`404 ${card.outcome}`)],
    [card.state === 'live' ? 'Server' : 'Last server', card.server && code(card.server)],
    ['Client', card.client_name && el('bdi', {}, card.client_name)],
    ['Protocol', card.protocol_version],
    ['Location', card.location],
    ['Opened', date(card.created)],
    ['Ended', date(card.ended)],
    ['Moves', card.moves],
    ['Looked up', !isKnown && card.time.toLocaleTimeString()],
  ].filter(([, value]) => value);
  const doubt = !card.certain && span('warn', ' Redis could not confirm this.');
  const endable = latest.write && ['live', 'dormant'].includes(card.state);

  fill(
    'found',
    el('p', {}, badge(card.state), ' ', card.explanation, doubt, ' ', endable && endButton(card)),
    el(
      'dl',
      {},
      ...facts.map(([title, value]) => el('div', {}, el('dt', {}, title), el('dd', {}, value))),
    ),
  );
}

// The search for a label that has no record is too dear to repeat.
const isFollowed = ({ state, key, certain }) =>
  ['live', 'dormant'].includes(state) || (key && !certain);

/** Resolves to the answer of the upstream that knows the most. */
async function lookUp(asked, names, timeout) {
  const { answers, failures } = await askEach(names, async (upstream) => ({
    ...(await api('lookup', { ...asked, upstream }, timeout)),
    upstream,
  }));
  const found = answers.find(({ state }) => state !== 'unknown');
  if (!found && failures.length) throw new Error(failures[0]);
  const answer = found ?? answers.find(({ outcome }) => outcome !== 'id_unknown_key') ?? answers[0];
  const { owner, id } = asked;
  return { ...answer, asked: id ? asked : { key: answer.key, owner }, time: new Date() };
}

async function explain(asked, names) {
  const isLatest = takeTurn('card');
  let found;
  try {
    found = await lookUp(asked, names);
  } finally {
    if (isLatest()) card = found;
    drawCard();
  }
  $('found').scrollIntoView({ block: 'nearest' });
  return found;
}

async function refreshCard() {
  const shown = card;
  if (!shown || !isFollowed(shown)) return;
  const unconfirmed = () => ({ ...shown, certain: false });
  const found = await lookUp(shown.asked, [shown.upstream], STATUS_TIMEOUT).catch(unconfirmed);
  if (card === shown) card = found;
  drawCard();
}

async function refreshStatus() {
  const isLatest = takeTurn('status');
  const fetched = await api('status', undefined, STATUS_TIMEOUT);
  const names = fetched.upstreams.map((up) => up.upstream);
  if (names.length === 0) throw new Error('no upstream has mcp_affinity');
  if (!isLatest()) return;

  const chosen = $('upstream').value;
  [latest, updated] = [fetched, new Date()];
  fill('upstream', ...names.map((key) => el('option', { value: key, data: { key } }, key)));
  $('upstream').selectedIndex = Math.max(names.indexOf(chosen), 0);
  fill('edge', `edge ${latest.edge}`, !latest.write && ', read-only');
  fill('updated', `as of ${updated.toLocaleTimeString()}`);
  document.querySelector('main').hidden = false;
  [drawTiles, drawServers, drawTools].forEach((draw) => draw(upstream()));
}

async function refresh() {
  outage = await refreshStatus().then(
    () => '',
    (error) => error.message,
  );
  if (notice?.inOutage && !inOutage()) notice = undefined;
  drawBanners();
  if (!outage) await Promise.all([refreshList(), refreshCard()]);
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, REFRESH);
}

/** What a pasted text names: a label or a key, alone or in a log line; or else an id. */
function parseSession(text) {
  const word = (pattern) => new RegExp(`(?<![\\w-])(${pattern})(?![\\w-])`, 'i').exec(text)?.[1];
  const named = /(?:session|label)\W{1,4}([0-9a-f]{12})(?![\w-])/i.exec(text)?.[1];
  if (named) return { label: named };
  if (/(?<![\w-])A[Q-Za-f][\w-]{60}/.test(text)) return { id: text }; // how every id begins
  const [label, key] = [12, 32].map((digits) => word(`[0-9a-f]{${digits}}`));
  if (label) return { label };
  return key ? { key } : { id: text };
}

$('upstream').onchange = act(() => {
  if (!list.owner) list = { ...EVERYONE };
  takeTurn('list');
  [drawTiles, drawServers, drawTools, drawSessions].forEach((draw) => draw(upstream()));
  return refresh();
});

$('lookup').onsubmit = act(async () => {
  const text = $('session').value;
  const asked = { ...parseSession(text), owner: $('session-owner').value.trim() };
  const { state } = await explain(asked, upstreamNames());
  // an id is a credential, and should not stay on the screen
  if (state !== 'unknown' && $('session').value === text) $('session').value = '';
});

$('filter').onsubmit = act(() => listSessions({ ...EVERYONE, owner: $('owner').value.trim() }));

$('more').onclick = act(async () => {
  const read = list.sessions.length;
  await listSessions({ ...list, limit: Math.min(list.limit + PAGE, MOST_LISTED) });
  $('sessions').querySelectorAll('.link')[read]?.focus();
});

$('rebalance').onclick = act(async () => {
  const question = 'Even out the sessions? State kept inside those that move is lost.';
  const answer = await change(question, 'rebalance', {});
  if (answer) notice = { tone: 'good', text: `${some(answer.moving, 'session')} will move.` };
});

$('end-owner').onclick = act(async () => {
  const { owner } = list;
  const names = upstreamNames();
  const where = names.length > 1 ? ', in every upstream' : '';
  if (!confirm(`End every session of ${owner}${where}?`)) return;
  const end = (upstream) => api('end_owner', { upstream, owner });
  const { answers, failures } = await askEach(names, end);
  const total = answers.reduce((sum, { ended }) => sum + ended, 0);
  if (failures.length) throw new Error(`${failures[0]}; ${count(total)} ended elsewhere`);
  await refresh();
  notice = { tone: 'good', text: `Ended ${some(total, 'session')} of ${owner}.` };
});

// A key that is held down would go on to press the button that undoes the first.
document.addEventListener('keydown', (event) => {
  if (event.repeat && event.key === 'Enter') event.preventDefault();
});

poll();
