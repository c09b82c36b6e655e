// The official TypeScript SDK 2.x with the Events extension. The event "line" is each line of the
// file `settings.feed`, so that any server can replay from another's cursor.
import fs from 'node:fs';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { EventsExtension } from '@modelcontextprotocol/server/ext/events';
import { z } from 'zod';
import { record, serve, settings } from './host.js';

// The SDK's extensions call these, which Debian 12's Node 18 lacks.
Array.prototype.toReversed ??= function () {
  return [...this].reverse();
};
Array.prototype.toSorted ??= function (compare) {
  return [...this].sort(compare);
};

const events = new EventsExtension({ checkIntervalMs: 50 });

events.registerEvent('line', {
  payloadSchema: z.object({ text: z.string() }),
  onSubscribe: ({ subscriptionId }) => record('stream-open', { session: subscriptionId }),
  onUnsubscribe: ({ subscriptionId }) => record('stream-close', { session: subscriptionId }),

  check(ctx, args, cursor) {
    const lines = fs.readFileSync(settings.feed, 'utf8').split('\n').slice(0, -1);
    const from = Number(cursor ?? lines.length);
    const due = lines.slice(from, from + 1);
    return {
      events: due.map((text) => ({ eventId: text, data: { text } })),
      cursor: String(from + due.length),
      hasMore: from + 1 < lines.length,
    };
  },
});

const createServer = () =>
  new McpServer({ name: settings.name, version: '1' }, { extensions: [events] });

serve(toNodeHandler(createMcpHandler(createServer)));
