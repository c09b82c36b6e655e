// The tools of a sessionless server, on the official TypeScript SDK 2.x.
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { record, settings, toolResult } from './host.js';

const inputSchema = z.object({
  tag: z.string().optional(),
  text: z.string().optional(),
  ms: z.number().optional(),
});

function createServer() {
  const server = new McpServer({ name: settings.name, version: '1' });
  for (const tool of ['whoami', 'echo', 'sleep']) {
    server.registerTool(tool, { inputSchema }, async ({ tag, text, ms = settings.ms }) => {
      record('call', { tool, tag });
      if (ms) await sleep(ms);
      return toolResult(undefined, { text });
    });
  }
  return server;
}

export const handle = toNodeHandler(createMcpHandler(createServer, settings.handler));
