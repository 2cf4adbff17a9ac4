//! Writes classic BPF, whose jumps all go forward.

use libc::{
    BPF_ADD, BPF_ALU, BPF_AND, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LSH,
    BPF_MISC, BPF_ST, BPF_TAX, BPF_X,
};
use socket2::SockFilter;

/// A jump goes to the next place that has its label, so labels may be used again.
pub struct Assembler<L> {
    /// Code, how far to jump on true and on false, and constant.
    code: Vec<(u32, u8, u8, u32)>,
    unresolved: Vec<(usize, L)>,
}

impl<L: Copy + PartialEq> Assembler<L> {
    pub fn new() -> Self {
        Self { code: Vec::new(), unresolved: Vec::new() }
    }

    pub fn emit(&mut self, code: u32, constant: u32) {
        self.code.push((code, 0, 0, constant));
    }

    pub fn load(&mut self, mode: u32, constant: u32) {
        self.emit(BPF_LD | mode, constant);
    }

    /// A packet that ends before the field is ignored.
    pub fn field(&mut self, size: u32, at: u32) {
        self.load(size | BPF_IND, at);
    }

    pub fn store(&mut self, size: u32, at: u32, place: u32) {
        self.field(size, at);
        self.emit(BPF_ST, place);
    }

    pub fn compute(&mut self, operation: u32, constant: u32) {
        self.emit(BPF_ALU | operation, constant);
    }

    pub fn skip(&mut self, bytes: u32) {
        self.load(BPF_IMM, bytes);
        self.advance();
    }

    /// Skips as many words as A has within the mask, and some bytes more.
    pub fn skip_words(&mut self, mask: u32, bytes: u32) {
        self.compute(BPF_AND, mask);
        self.compute(BPF_LSH, 2);
        self.compute(BPF_ADD, bytes);
        self.advance();
    }

    fn advance(&mut self) {
        self.compute(BPF_ADD | BPF_X, 0);
        self.emit(BPF_MISC | BPF_TAX, 0);
    }

    /// A conditional jump reaches only 255 instructions, so it just skips or takes a long one.
    pub fn when(&mut self, test: u32, constant: u32, target: L) {
        self.code.push((BPF_JMP | test, 0, 1, constant));
        self.jump(target);
    }

    pub fn unless(&mut self, test: u32, constant: u32, target: L) {
        self.code.push((BPF_JMP | test, 1, 0, constant));
        self.jump(target);
    }

    pub fn if_any(&mut self, values: impl IntoIterator<Item: Into<u32>>, target: L) {
        values.into_iter().for_each(|value| self.when(BPF_JEQ, value.into(), target));
    }

    pub fn jump(&mut self, target: L) {
        self.unresolved.push((self.code.len(), target));
        self.emit(BPF_JMP | BPF_JA, 0);
    }

    pub fn label(&mut self, label: L) {
        for (at, _) in self.unresolved.extract_if(.., |(_, target)| *target == label) {
            self.code[at].3 = (self.code.len() - at - 1) as u32;
        }
    }

    pub fn link(self) -> Vec<SockFilter> {
        debug_assert!(self.unresolved.is_empty());
        self.code
            .into_iter()
            .map(|(code, yes, no, k)| SockFilter::new(code as u16, yes, no, k))
            .collect()
    }
}
